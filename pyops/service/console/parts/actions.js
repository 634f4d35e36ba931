// Buttons that change something in the service.

import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { change, url } from "../service.js";
import { Problem } from "./states.js";

/** A button that runs `act`, and shows why if that fails. With a `question`, it first asks that, above its children. */
export function Action({ label, kind, act, question, children }) {
  const [{ busy, open, error }, setState] = useState({});
  // `open` is new each time, since a dialog's close event can arrive after the next one has opened.
  const closed = () => setState((now) => (now.open === open ? {} : now));
  async function run(values) {
    if (busy) return;
    setState({ open, busy: true });
    setState(
      await act(values).then(
        () => ({}),
        (error) => ({ open: open ?? {}, error }),
      ),
    );
  }
  return html`
    <button class=${kind} aria-busy=${busy} onClick=${() => (question ? setState({ open: {} }) : run())}>
      ${label}
    </button>
    ${
      open &&
      html`
      <${Dialog} key=${open} title=${question ?? `${label} failed`} onSubmit=${run} onClose=${closed}>
        ${children} ${error && html`<${Problem}>${error.message}<//>`}
        <div class="actions">
          <button type="button" onClick=${(event) => event.target.closest("dialog").close()}>Cancel</button>
          <button class="primary ${kind}" aria-busy=${busy}>${question ? label : "Try again"}</button>
        </div>
      <//>
    `
    }
  `;
}

function Dialog({ title, onSubmit, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  function submit(event) {
    event.preventDefault();
    onSubmit(Object.fromEntries(new FormData(event.target)));
  }
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
      <form onSubmit=${submit}><h2>${title}</h2>${children}</form>
    </dialog>
  `;
}

/** The buttons that streams and jobs have in common. `section` says which it is. */
export function LifeCycle({ section, of: { name, deployed } }) {
  const path = url`${section}/${name}`;
  const destroy = async () => {
    await change("DELETE", path);
    location.hash = `#/${section}`;
  };
  return html`
    <${Action} label=${deployed ? "Undeploy" : "Deploy"}
      act=${() => change("POST", `${path}/${deployed ? "un" : ""}deploy`)} />
    <a class="button" href="#/editor/${path}">Edit</a>
    <${Action} label="Destroy" kind="danger" question="Destroy ${name}?" act=${destroy}>
      <p>It is undeployed and forgotten${section === "jobs" && ", with its history"}. Outputs and metrics stay.</p>
    <//>
  `;
}
