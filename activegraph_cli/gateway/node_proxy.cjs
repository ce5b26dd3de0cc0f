// Sends Node's requests for the hosts of --http to the gateway. Node obeys HTTPS_PROXY only since 22.21 and 24.5, and
// even then not in an agent that a library has made. Without this, such requests would be made again at each resume.
"use strict";

const { AG_PROXIED, AG_TUNNEL, https_proxy } = process.env;
if (AG_PROXIED && AG_TUNNEL && https_proxy?.endsWith(AG_TUNNEL.split("@")[1])) {
  const http = require("http");
  const https = require("https");
  const tls = require("tls");
  const named = new RegExp(`^(?:${JSON.parse(AG_PROXIED).expression})$`, "i");
  const proxy = new URL(https_proxy);
  const isNamed = (host, port) => host !== undefined && named.test(`${host.replace(/^\[|[\].]$/g, "")}:${port}`);

  const tunnel = (host, port, secure, done) => {
    const path = `${host.includes(":") && host[0] !== "[" ? `[${host}]` : host}:${port}`;
    const headers = { "proxy-authorization": `Basic ${btoa(`${proxy.username}:${proxy.password}`)}` };
    const request = http.request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers, agent: false });
    request.on("error", done).on("connect", (response, socket) => {
      if (response.statusCode !== 200) return done(new Error(`the gateway answered ${response.statusCode}`));
      done(null, secure ? tls.connect({ ...secure, host, socket, path: undefined }) : socket);
    });
    request.end();
  };

  for (const { Agent } of [http, https]) {
    const connect = Agent.prototype.createConnection;
    Agent.prototype.createConnection = function (options, done) {
      const isProxied = this.options?.proxyEnv || String(options.port) === proxy.port || options.socketPath;
      if (isProxied || typeof done !== "function" || !isNamed(options.host, options.port)) {
        return connect.apply(this, arguments);
      }
      tunnel(options.host, options.port, Agent === https.Agent && options, done);
    };
  }

  const fetch = globalThis.fetch;
  if (fetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
    let dispatcher;
    const connect = ({ hostname, port, protocol }, done) => {
      const isSecure = protocol === "https:";
      tunnel(hostname, port || (isSecure ? 443 : 80), isSecure && {}, done);
    };
    globalThis.fetch = (resource, options) => {
      if (!dispatcher) {
        new Headers(); // which loads undici, whose classes Node does not export
        const usual = () => globalThis[Symbol.for("undici.globalDispatcher.1")];
        const own = new (usual().constructor)({ connect });
        // This is asked for each redirect too.
        dispatcher = {
          dispatch(request, handler) {
            const { hostname, port, protocol } = new URL(request.origin);
            return (isNamed(hostname, port || (protocol === "https:" ? 443 : 80)) ? own : usual()).dispatch(request, handler);
          },
        };
      }
      return fetch(resource, { ...options, dispatcher: options?.dispatcher ?? dispatcher });
    };
  }
}
