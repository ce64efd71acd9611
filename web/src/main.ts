import { byId } from "./dom";
import { Inspector } from "./inspector/panel";
import { readSettings, type Settings } from "./settings";
import { changed } from "./state/changes";
import { Chat } from "./state/chat";
import { showComposer } from "./views/composer";
import { showDetail } from "./views/detail";
import { takePictures } from "./views/intake";
import { showStatus } from "./views/status";
import { showTranscript } from "./views/transcript";

function start(settings: Settings): void {
  const chat = new Chat(settings);
  // Listeners run in this order. The inspector comes first, so that encoding can wait for it.
  new Inspector(chat);
  chat.start();
  for (const show of [showStatus, showTranscript, showComposer, showDetail, takePictures]) show(chat);
  byId("pane").addEventListener("change", ({ target }) => {
    document.body.dataset.pane = (target as HTMLInputElement).value;
    changed();
  });
}

readSettings().then(start, ({ message }) => {
  byId("status").dataset.state = "failed";
  byId("status-text").textContent = "Not loaded";
  byId("failure").hidden = false;
  byId("failure").textContent =
    `The site’s settings.json cannot be read (${message}). Reload, or tell the site’s owner.`;
});
