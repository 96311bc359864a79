// What the page is made of.

declare namespace Ui {
  /** A string only ever becomes text. `false`, `null` and `undefined` are skipped. */
  type Child = Node | string | number | false | null | undefined | Child[];

  interface Attributes {
    onclick?: () => void;
    [name: string]: string | number | boolean | null | undefined | (() => void);
  }

  /** The class that gives a colour. Each also has a shape. */
  type Tone = "good" | "warn" | "bad" | "busy" | "drain" | "idle";

  interface Health {
    tone: Tone;
    word: string;
  }

  interface View {
    element: HTMLElement;
    /** Called when only the parameters in the URL have changed. */
    redraw?: () => void;
  }

  /** A part of a load balancer's page. */
  interface Tab {
    element: HTMLElement;
    draw: (tree: Api.Tree) => void;
  }

  interface Series {
    label?: string;
    /** The time is in seconds. A value of `null` leaves a gap. */
    points: { time: number; value: number | null }[];
  }
}
