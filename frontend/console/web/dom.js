// Builds the page from nodes. A string is always text: nothing here parses markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) {
    if (child != null) node.append(child);
  }
  return node;
}

// An attribute or a child that is null is left out.
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// The content policy forbids the style attribute, but not this.
export function styled(node, property, value) {
  node.style.setProperty(property, value);
  return node;
}

// A screen reader would repeat a live region that is set to the text that it has.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Replaces only the children that differ, so that the others keep their selection and focus.
export function setChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, i) => {
    if (i >= old.length) parent.append(child);
    else if (!old[i].isEqualNode(child)) old[i].replaceWith(child);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}
