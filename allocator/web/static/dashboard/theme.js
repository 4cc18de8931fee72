// Light or dark: the system's choice, until the reader makes one.

const STORED = "allocator-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export function offerThemes(button) {
  const systems = () => (system.matches ? "dark" : "light");
  const other = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? systems();
    button.textContent = other() === "dark" ? "Dark theme" : "Light theme";
    dispatchEvent(new Event("themechange"));
  }

  button.onclick = () => {
    if (other() === systems()) localStorage.removeItem(STORED);
    else localStorage.setItem(STORED, other());
    apply();
  };
  system.onchange = apply;
  apply();
}
