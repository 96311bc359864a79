// A listener's certificates: those that are given in PEM, and the one that lbaasd orders by ACME.

import { FieldError } from "../forms/values.js";
import { certificateLabel, certificatesOf, listenerLabel } from "../model/tree.js";
import { h } from "../ui/dom.js";
import { latest, proposeToTree } from "./tree.js";

/** How many a form takes, beyond the number that the listener has. */
const MOST_ADDED = 8;

/** @param {number} index */
function fieldName(index) {
  return `certificates[${index}]`;
}

/** @param {Forms.Values} values Of a form that has a choice of protocol. */
export function endsTls(values) {
  return values.text("protocol") === "TERMINATED_HTTPS";
}

/**
 * One field for each certificate. The next appears once one is filled.
 * @param {Api.Listener | null} listener
 * @param {(values: Forms.Values) => boolean} isWanted
 */
export function pemFields(listener, isWanted) {
  const count = MOST_ADDED + (listener ? certificatesOf(listener).length : 0);
  /** @type {Forms.Field[]} */
  const fields = [
    {
      name: fieldName(0),
      label: "Certificate",
      kind: "pem",
      placeholder: "-----BEGIN CERTIFICATE-----",
      hint: "With its private key and its chain, in PEM. Paste them, or choose their files.",
      shownIf: isWanted,
    },
  ];
  for (let index = 1; index < count; index++) {
    fields.push({
      name: fieldName(index),
      label: `Certificate ${index + 1}`,
      kind: "pem",
      placeholder: "Optional, for other host names",
      shownIf: (values) =>
        isWanted(values) && Boolean(values.text(fieldName(index - 1)) || values.text(fieldName(index))),
    });
  }
  return fields;
}

/**
 * @param {Api.Listener | null} listener
 * @param {(values: Forms.Values) => boolean} isWanted
 * @returns {Forms.Field[]}
 */
export function certificateFields(listener, isWanted) {
  return [
    ...pemFields(listener, isWanted),
    {
      name: "acme",
      label: "Hosts for ACME",
      kind: "lines",
      value: listener?.acme,
      placeholder: "shop.example",
      hint: "One on each line. lbaasd orders their certificate and renews it, through an HTTP listener on port 80.",
      shownIf: isWanted,
    },
  ];
}

/**
 * The texts that have been entered, the default certificate first.
 * @param {Forms.Values} values
 */
export function givenCertificates(values) {
  const entries = [...values.entries.values()].filter(({ field }) => field.kind === "pem");
  const given = entries.filter(({ text }) => text.trim());
  for (const [index, { field, text }] of given.entries()) {
    const keys = text.match(/-----BEGIN [A-Z ]*PRIVATE KEY-----/g) ?? [];
    /** @param {string} message */
    const error = (message) => new FieldError(field.name, message);
    if (field.name !== fieldName(index)) throw error("Move this up into the empty field.");
    if (!text.includes("-----BEGIN CERTIFICATE-----")) throw error("This has no certificate in PEM.");
    if (keys.length === 0) throw error("The private key is missing. Add it below the certificate.");
    if (keys.length > 1) throw error("This has several keys. Give each certificate a field of its own.");
  }
  return given.map(({ text }) => `${text.trim()}\n`);
}

/**
 * The settings for a new listener.
 * @param {Forms.Values} values
 * @returns {Api.Settings}
 */
export function newCertificates(values) {
  if (!endsTls(values)) return {};
  const certificates = givenCertificates(values);
  if (certificates.length > 0) return { certificates, ...values.given(["acme"]) };
  if (values.text("acme")) return values.given(["acme"]);
  throw new FieldError(fieldName(0), "An HTTPS listener needs a certificate, or hosts for ACME.");
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} opened
 */
export function editCertificates(openedTree, opened) {
  const note = "Certificates that you give here replace all that were given before. With none, those stay.";
  proposeToTree(openedTree, {
    title: `Certificates of ${listenerLabel(opened)}`,
    verb: "Save",
    isEdit: true,
    note: certificatesOf(opened).length > 0 && h("p.muted", note),
    fields: certificateFields(opened, () => true),
    plan(values, tree) {
      const listener = latest(tree.listeners, opened);
      const oldCount = certificatesOf(listener).length;
      const certificates = givenCertificates(values);
      const changes = values.changed(["acme"]);
      const warnings = [];
      if (certificates.length > 0) changes.certificates = certificates;
      if (certificates.length > 0 && certificates.length < oldCount) {
        warnings.push(`All ${oldCount} present certificates go. Clients will refuse a host that no new one is for.`);
      }
      const hosts = values.lines("acme").map((line) => line.text.toLowerCase());
      const dropped = values.isChanged("acme") ? (listener.acme ?? []).filter((host) => !hosts.includes(host)) : [];
      if (dropped.length > 0) warnings.push(`ACME no longer covers ${dropped.join(", ")}.`);
      if (oldCount + certificates.length + hosts.length === 0) {
        throw new FieldError("acme", "With no hosts here, the listener needs a certificate.");
      }
      const replaces = certificates.length > 0 && oldCount > 0;
      return {
        method: "PUT",
        path: `listeners/${listener.id}`,
        body: { listener: changes },
        summary: replaces
          ? `Replaces the certificates that ${listenerLabel(listener)} was given before.`
          : `Changes the certificates of ${listenerLabel(listener)}.`,
        warnings,
        toast: "Saved the certificates.",
      };
    },
  });
}

/**
 * The default certificate can only give way to one from ACME. Otherwise it has to be replaced.
 * @param {Api.Listener} listener
 * @param {string} reference
 */
export function isRemovable(listener, reference) {
  return reference !== listener.default_tls_container_ref || listener.acme !== null;
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} opened
 * @param {string} reference
 */
export function removeCertificate(openedTree, opened, reference) {
  proposeToTree(openedTree, {
    title: "Remove the certificate?",
    verb: "Remove",
    plan(_, tree) {
      const listener = latest(tree.listeners, opened);
      const changes =
        reference === listener.default_tls_container_ref
          ? { default_tls_container_ref: null }
          : { sni_container_refs: listener.sni_container_refs.filter((other) => other !== reference) };
      return {
        method: "PUT",
        path: `listeners/${listener.id}`,
        body: { listener: changes },
        summary: `Removes the certificate ${certificateLabel(reference)} from ${listenerLabel(listener)}.`,
        warnings: ["Clients will refuse a host that no other certificate is for."],
        toast: "Removed the certificate.",
      };
    },
  });
}
