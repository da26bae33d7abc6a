"""Model output is rendered as markdown-it renders it, and never becomes script or a request."""

import re
import select
import socket

from markdown_it import MarkdownIt
from playwright.sync_api import expect

from .console import ask

SAMPLES = [
    "# One\ntext\n\n## Two ##\n\n---\n\n#hashtag",
    "*a* **b** ***c*** _d_ __e__ ~~f~~ **g *h* i** *j **k***",
    "snake_case_name, 2 * 3 * 4, a*b, \\*kept\\*, **open, ~5 ms, `*x*`, `` a`b ``, &lt; & <b>",
    "first line\nsecond line  \nthird\n\nnext",
    "- a\n- b\n  - c\n    - d\n- e\nlazy\n\nafter",
    "* a\n\t+ b\n\t\t- c\n* d\n\n```make\nall:\n\tcc a.c\n```",
    "3. three\n4. four\n   more\n\n   second paragraph\n5. five\n   - inner",
    "Steps:\n1. Run:\n   ```sh\n   make\n\n     test\n   ```\n2. **Done**: yes",
    "> quoted\n> > deeper\n>\n> - item\n\nplain",
    "```python\nif a < b:\n    print('**x**')\n```\n\n````md\n```\ninner\n```\n````\n~~~\nopen",
    "text\n\n    indented\n      code\n\nend",
    "Sizes:\n| a | b | c |\n|:--|:-:|--:|\n| 1 | `x\\|y` | **3** |\n| short |\n\na | b",
    '[a *b*](https://example.test/x_(y) "t"), <https://example.test/z>, [1], [c](mailto:c@d.test)',
]

# Both sides as a flat text, without the wrappers and attributes in which they may differ.
OUTLINE = """(root, headingShift) => {
  const walk = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.matches(".code > div")) return "";
    if (node.matches("pre")) return `<pre>${JSON.stringify(node.textContent.trimEnd())}</pre>`;
    const inner = [...node.childNodes].map(walk).join("");
    if (node.matches("div, body, li > p")) return ` ${inner} `;
    const tag = node.localName.replace(/\\d/, (level) => level - headingShift);
    const align = /center|right/.exec(node.className + node.getAttribute("data-align")) ?? "";
    const start = node.start > 1 ? node.start : "";
    return `<${tag} ${node.getAttribute("href") ?? ""}${align}${start}>${inner}</${tag}>`;
  };
  return walk(root).replace(/\\s*(<[^<>]*>)\\s*/g, "$1").replace(/\\s+(?=[^"]*$)/g, " ").trim();
}"""


def test_markdown_agrees_with_markdown_it(scripted, visit, browser):
    oracle = MarkdownIt("js-default", {"breaks": True})
    page, blank = visit(scripted.stage), browser.new_page()
    for sample in SAMPLES:
        scripted.say(sample)
        ours = ask(page, "Next").locator(".content").evaluate(OUTLINE, 2)
        blank.set_content(oracle.render(sample).replace("style=", "data-align="))
        assert ours == blank.locator("body").evaluate(OUTLINE, 0), sample


def test_model_output_never_becomes_script_or_a_request(scripted, visit):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        away = f"http://127.0.0.1:{bystander.getsockname()[1]}"
        run = "window.ran=1"
        markup = [
            f"<script>{run}</script>",
            f"<img src=x onerror={run}>",
            f"<svg onload={run}>",
            f'<iframe srcdoc="<script>parent.ran=1</script>" src="{away}/frame"></iframe>',
            f'<link rel="stylesheet" href="{away}/sheet"><style>body{{display:none}}</style>',
        ]
        unsafe_links = [
            f"[a](javascript:{run})",
            f"[b](JaVaScRiPt:{run})",
            f"[c](\x01javascript:{run})",
            f"[d](java&#115;cript:{run})",
            "[e](data:text/html,x)",
            "[f](/v1/models)",
            f"![g](javascript:{run})",
            f"<javascript:{run}>",
        ]
        others = [
            f"![secret]({away}/image?q=1)",
            f'[quote]({away}/"onmouseover="{run})',
            f"```{markup[2].replace(' ', '/')}\n</code></pre>{markup[0]}\n```",
            f"| {markup[1]} |\n|-|\n| {markup[0]} |",
            f"# {markup[1]}",
        ]
        text = "\n\n".join(markup + unsafe_links + others)
        scripted.say(f"<think>\n{text}\n</think>\n\n{text}")
        page = visit(scripted.stage)
        ask(page, text).get_by_text("Thought for").click()

        for part in [page.locator(".reasoning"), page.locator(".content"), page.locator(".prompt")]:
            for line in markup:
                expect(part).to_contain_text(line)
        turn = page.locator(".turn")
        expect(turn.locator("script, img, svg, iframe, link, style")).to_have_count(0)
        names = turn.locator("*").evaluate_all("all => all.flatMap(n => n.getAttributeNames())")
        assert not [name for name in names if name.startswith("on")]
        links = turn.locator("a").evaluate_all("all => all.map(a => [a.href, a.rel])")
        assert all(to.startswith(away) and rel == "noopener noreferrer" for to, rel in links), links
        expect(page.locator(".content").get_by_role("link", name="Image: secret")).to_be_visible()
        assert page.evaluate("window.ran") is None
        assert not select.select([bystander], [], [], 0)[0]


def test_the_policy_forbids_markup_even_if_the_page_tried(stage, browser):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{stage.port}/")
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.message } }"
    assert re.search("TrustedHTML", page.evaluate(attempt) or "")
    page.close()


def test_every_prefix_and_a_model_that_repeats_itself_render(stage, visit):
    """A stall would reach the test's timeout, and too much nesting would throw."""
    repeated = [">", "- ", "1. ", "[", "[a](", "*a ", "*a* ", "`", "` ``", "|", "|-\n", " ", "\\"]
    render = """async ([samples, repeated]) => {
      const { renderMarkdown } = await import("./console/markdown.js");
      for (const text of samples) [...text].forEach((_, i) => renderMarkdown(text.slice(0, i)));
      return repeated.map((piece) => {
        const nodes = renderMarkdown(`${piece.repeat(10000)}\\n\\nend`);
        return nodes.at(-1).textContent.endsWith("end");
      });
    }"""
    assert all(visit(stage).evaluate(render, [SAMPLES, repeated]))
