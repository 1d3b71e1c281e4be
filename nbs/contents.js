// A narrow screen has no margin for Quarto's "On this page", so it gets a folded copy at the top.
{
  const links = document.querySelectorAll("#TOC a");
  if (links.length > 1) {
    const fold = Object.assign(document.createElement("details"), { className: "contents" });
    fold.innerHTML = "<summary>On this page</summary><ul></ul>";
    for (const link of links) {
      const copy = Object.assign(document.createElement("a"), { href: link.hash });
      copy.append(...link.cloneNode(true).childNodes);
      fold.lastChild.appendChild(document.createElement("li")).append(copy);
    }
    document.querySelector("#title-block-header").after(fold);
  }
}
