// A small shop with the ways in which React renders what nobody sees. The page's query names its experiment.

import { OpenFeature } from "@openfeature/web-sdk";
import { applyMarkup, createAllocator } from "ab-allocator";
import { AllocatorWebProvider } from "ab-allocator/openfeature";
import { AllocatorProvider, Experiment, useExperiment } from "ab-allocator/react";
import { StrictMode, Suspense, use, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const { server, key, start } = Object.fromEntries(new URLSearchParams(location.search));
const client = createAllocator({ server, timeout: 15_000 });
applyMarkup(client);

const never = new Promise(() => {});
const Waits = () => use(never);
const FarBelow = () => <div style={{ height: "300vh" }} />;
const Offer = () => <Experiment id="offer" name={key} variants={{ control: "Old", green: "New" }} />;

function Button() {
  const { ready, payload, ref, track } = useExperiment(key, { default: "control" });
  if (!ready) return null;
  return (
    <button type="button" ref={ref} onClick={() => track(key)}>
      {payload ?? "Old"}
    </button>
  );
}

/** It has its answer before it finds that the visitor must log in first. */
function Guarded({ go }) {
  const { ready } = useExperiment(key);
  useEffect(() => {
    if (ready) go("login");
  }, [ready, go]);
  return null;
}

function Route({ route, go }) {
  switch (route) {
    case "shop":
      return [<Offer key="offer" />, <Button key="button" />];
    case "below":
      return [<FarBelow key="space" />, <Offer key="offer" />];
    case "guarded":
      return <Guarded go={go} />;
    case "suspended":
      return (
        <Suspense fallback="Loading">
          <Offer />
          <Waits />
        </Suspense>
      );
    default:
      // React keeps this one node from the route "markup" to the next.
      return <h1 data-allocator={route === "markup" ? key : undefined}>{route}</h1>;
  }
}

function App() {
  const [route, setRoute] = useState(start);
  const [subject, login] = useState(null);
  useEffect(() => {
    const go = (next) => {
      history.pushState(null, "", `/${next}`);
      setRoute(next);
    };
    window.app = { go, login, client, OpenFeature, AllocatorWebProvider };
  }, []);
  return (
    <AllocatorProvider client={client} subject={subject}>
      <Route route={route} go={setRoute} />
    </AllocatorProvider>
  );
}

createRoot(document.querySelector("main")).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
