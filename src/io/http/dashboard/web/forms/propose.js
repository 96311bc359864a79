// How every change is made: a form, then a preview from a dry run, and only then the request itself.

import { commit, dryRun, randomKey } from "../api/client.js";
import { ApiError, hasStatus, messageOf } from "../api/http.js";
import { h } from "../ui/dom.js";
import { refreshNow } from "../ui/poll.js";
import { button, callout, toast } from "../ui/widgets.js";
import { openDialog } from "./dialog.js";
import { Form } from "./form.js";
import { preview } from "./preview.js";
import { explainRefusal } from "./refusal.js";
import { FieldError } from "./values.js";

const NO_ANSWER = "No answer came, so this may or may not be done. Try again: it will not be done twice.";
const STALE = "The load balancer has changed meanwhile, so nothing was done. This is the preview as it is now.";

/** @param {Forms.Proposal} proposal */
export function propose(proposal) {
  new ChangeDialog(proposal).start();
}

class ChangeDialog {
  #proposal;
  #hasFields;
  #form;
  #dialog;
  /** The same for every attempt, so that one whose answer was lost is not made again. */
  #idempotencyKey = randomKey();
  /** @type {"form" | "preview" | "sent"} */
  #step = "form";
  /** @type {Forms.Change | undefined} */
  #change;

  #preview = h("div.preview", { tabindex: -1 });
  #sentNote = h("p.sent.muted", { role: "status" }, "This has been sent, and can no longer be cancelled.");
  #back = button("Back", () => this.#backToForm());
  #cancel = button("Cancel", () => this.#dialog.close());
  #review = h("button.primary.review", "Review");
  #confirm = h("button.primary.confirm", { type: "button", onclick: () => this.#send() });

  /** @param {Forms.Proposal} proposal */
  constructor(proposal) {
    const fields = proposal.fields ?? [];
    const buttons = h("div.buttons", this.#back, this.#cancel, this.#review, this.#confirm);
    this.#proposal = proposal;
    this.#hasFields = fields.length > 0;
    this.#form = new Form(fields, [this.#preview, this.#sentNote, buttons], (values) => this.#showPreview(values));
    this.#confirm.textContent = proposal.verb;
    this.#showStep("form");
    this.#dialog = openDialog(proposal.title, proposal.note, this.#form.element);
    this.#dialog.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && this.#step === "sent") event.preventDefault();
    });
  }

  start() {
    if (this.#hasFields) this.#form.focus();
    else this.#form.run((values) => this.#showPreview(values));
  }

  /** @param {"form" | "preview" | "sent"} step */
  #showStep(step) {
    this.#step = step;
    this.#form.fieldsElement.hidden = step !== "form" || !this.#hasFields;
    this.#review.hidden = step !== "form";
    this.#preview.hidden = step === "form";
    this.#confirm.hidden = step === "form";
    this.#back.hidden = step !== "preview" || !this.#hasFields;
    this.#cancel.hidden = step === "sent";
    this.#sentNote.hidden = step !== "sent";
  }

  #backToForm() {
    this.#form.showErrors([]);
    this.#showStep("form");
    this.#form.focus();
  }

  /**
   * @param {Forms.Values} values
   * @param {string} [notice]
   */
  async #showPreview(values, notice) {
    const isEdit = this.#proposal.isEdit ?? false;
    if (isEdit && !values.isChanged(...values.entries.keys())) throw new Error("Nothing has been changed.");
    const change = await this.#proposal.plan(values);
    const result = await dryRun(change).catch((error) => {
      throw error instanceof ApiError ? explainRefusal(error.message, change, values) : error;
    });
    this.#change = change;
    this.#preview.replaceChildren(h("div", notice && callout("warn", notice), preview(change, result, values, isEdit)));
    this.#confirm.classList.toggle("danger", change.method === "DELETE" || Boolean(change.warnings?.length));
    this.#showStep("preview");
    // Not the button, which a second Enter would press before the preview has been read.
    this.#preview.focus();
  }

  #send() {
    const change = this.#change;
    if (!change) return;
    this.#form.run(async (values) => {
      this.#showStep("sent");
      let reply;
      try {
        reply = await commit(change, this.#idempotencyKey);
      } catch (error) {
        await this.#recover(error, change, values);
        return;
      }
      // Going to another page closes the dialog, and the user then stays there.
      const isOpen = this.#dialog.open;
      this.#dialog.close();
      toast(change.toast);
      refreshNow();
      if (isOpen) this.#proposal.done?.(reply);
    });
  }

  /**
   * Returns to the step from which the user can mend the failure, and throws what to show there.
   * @param {unknown} error
   * @param {Forms.Change} change
   * @param {Forms.Values} values
   */
  async #recover(error, change, values) {
    this.#showStep("preview");
    refreshNow();
    if (!this.#dialog.open) {
      toast(`${this.#proposal.title}: ${messageOf(error)}`);
      return;
    }
    if (hasStatus(error, null, 502, 504)) throw new Error(NO_ANSWER);
    if (hasStatus(error, 412)) {
      this.#showStep("form");
      await this.#showPreview(values, STALE);
      return;
    }
    const explained = explainRefusal(messageOf(error), change, values);
    if (explained instanceof FieldError) this.#showStep("form");
    throw explained;
  }
}
