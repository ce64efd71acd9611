import { byId, ignoreDoubleClicks, showText } from "./dom";
import { Inspector } from "./inspector/panel";
import { readSettings, type Settings } from "./settings";
import { changed } from "./state/changes";
import { Chat, type Saved } from "./state/chat";
import { keepSaved, readSaved } from "./state/saving";
import { showComposer } from "./views/composer";
import { showDetail } from "./views/detail";
import { takePictures } from "./views/intake";
import { offerLiveCamera } from "./views/live";
import { showModels } from "./views/models";
import { showNotices } from "./views/notices";
import { showSchema } from "./views/schema";
import { showStatus } from "./views/status";
import { showTranscript } from "./views/transcript";

const VIEWS = [showStatus, showModels, showNotices, showTranscript, showComposer, showDetail, showSchema];

function start([settings, saved]: [Settings, Saved | undefined]): void {
  const chat = new Chat(settings, saved);
  // Listeners run in this order. The inspector comes first, so that encoding can wait for it.
  new Inspector(chat);
  chat.start();
  for (const begin of [keepSaved, ...VIEWS, takePictures, offerLiveCamera]) begin(chat);
  ignoreDoubleClicks();
  byId("pane").addEventListener("change", ({ target }) => {
    document.body.dataset.pane = (target as HTMLInputElement).value;
    changed();
  });
}

Promise.all([readSettings(), readSaved()]).then(start, (error) => {
  console.error(error);
  byId("status").dataset.state = "failed";
  byId("status-text").textContent = "Not loaded";
  showText(byId("failure"), "The site’s settings could not be read. Reload, or tell the site’s owner.");
});
