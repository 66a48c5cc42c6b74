// The Copy button of each command.

const COPY_NOTICE_MS = 2000;

function addCopyButtons() {
  for (const button of document.querySelectorAll(".command button")) {
    button.addEventListener("click", async () => {
      const code = button.previousElementSibling;
      try {
        await navigator.clipboard.writeText(code.textContent);
        button.textContent = "Copied";
      } catch {
        // A page that is served over plain HTTP has no clipboard.
        getSelection().selectAllChildren(code);
        button.textContent = "Selected";
      }
      setTimeout(() => (button.textContent = "Copy"), COPY_NOTICE_MS);
    });
  }
}
