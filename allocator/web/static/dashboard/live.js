// Follows an experiment's stream, and connects again whenever it breaks.

const SILENCE_MS = 25_000; // the server says something every 10 seconds
const RETRY_MS = 1000;

// `prepare` runs before each new attempt, and may throw to put it off. Gives a function that connects anew.
export function follow({ url, prepare, onPage, onCharts, onConnection, signal }) {
  let source, timer;

  function stop() {
    source?.close();
    clearTimeout(timer);
  }

  function after(delay, action) {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  }

  function lost() {
    stop();
    if (signal.aborted) return;
    onConnection(false);
    after(RETRY_MS, () => prepare().then(connect, lost));
  }

  function connect() {
    stop();
    // A browser has six connections to a server, and tabs in the background must not hold them.
    if (signal.aborted || document.hidden) return;
    source = new EventSource(url());
    source.onerror = lost;
    const listen = (type, handle) =>
      source.addEventListener(type, (event) => {
        after(SILENCE_MS, lost);
        onConnection(true);
        handle?.(JSON.parse(event.data));
      });
    listen("page", onPage);
    listen("charts", onCharts);
    listen("keep-alive");
    after(SILENCE_MS, lost);
  }

  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", connect, { signal });
  connect();
  return connect;
}
