import { run } from "./start";

addEventListener("securitypolicyviolation", (event) => console.error("blocked", event.blockedURI));
addEventListener("message", async ({ data }) => postMessage(await run(data.assets, data.script, (url) => fetch(url))));
