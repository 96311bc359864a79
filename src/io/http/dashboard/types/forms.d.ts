// How a form, and the change that it leads to, are described.

declare namespace Forms {
  type Values = import("../web/forms/values.js").FormValues;

  interface Field {
    /** The API's own name for it, if it has one. That is how the API's refusal finds the field. */
    name: string;
    label: string;
    /** "text" by default. "lines" is a list with one item on each line, and "pem" can be filled from files. */
    kind?: "text" | "password" | "number" | "select" | "checkbox" | "textarea" | "lines" | "pem";
    value?: string | number | boolean | string[] | null;
    /** For a select: the label of each value. */
    options?: Record<string, string>;
    /** For a number: the least and the most. */
    range?: [number, number];
    required?: boolean;
    placeholder?: string;
    hint?: string;
    autocomplete?: string;
    /** It shares its row with a neighbour, where there is room. */
    half?: boolean;
    /** A field that is not shown has no value. */
    shownIf?: (values: Values) => boolean;
  }

  /** One item of a field of the kind "lines". */
  interface Line {
    number: number;
    text: string;
  }

  /** A request, and what the user is told before it is sent. */
  interface Change {
    method: "POST" | "PUT" | "DELETE";
    path: string;
    body?: object;
    /** The request is refused if the load balancer has changed since this generation. */
    generation?: number;
    /** What will happen, in whole sentences. */
    summary: string;
    /** What will be lost, or which clients will no longer be served. */
    warnings?: string[];
    /** Takes the place of the sentence that says whether haproxy reloads. */
    effect?: string;
    /** Shown once it is done. */
    toast: string;
    /** For a place in the request that no field is named after: the field that it comes from. */
    origins?: Record<string, string>;
    /** The names for the ids that a refusal may mention. */
    names?: Map<string, string>;
  }

  interface Dialog {
    title: string;
    /** On the button that makes the change. */
    verb: string;
    note?: Ui.Child;
    /** With none, the dialog starts at the preview. */
    fields?: Field[];
    /** The fields start with a resource's settings, so the preview lists those that differ. */
    isEdit?: boolean;
  }

  interface Proposal extends Dialog {
    /** May throw a `FieldError`. */
    plan: (values: Values) => Change | Promise<Change>;
    done?: (reply: unknown) => void;
  }

  interface TreeProposal extends Dialog {
    /** Gets the load balancer as it is now, which may differ from when the dialog opened. */
    plan: (values: Values, tree: Api.Tree) => Change;
    done?: () => void;
  }
}
