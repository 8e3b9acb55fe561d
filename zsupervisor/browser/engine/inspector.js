// Runs once in each document. What it returns holds the refs, and describes elements to the agent.
() => {
  const NODE_LIMIT = 300;
  const TEXT_LIMIT = 300;
  const ATTRIBUTES = [
    "id", "name", "type", "href", "placeholder", "alt", "title", "for", "data-testid",
    "aria-expanded", "aria-selected", "aria-pressed", "aria-current",
  ];
  const WIDGETS = [
    "button", "link", "checkbox", "radio", "switch", "textbox", "searchbox", "combobox", "listbox",
    "option", "slider", "spinbutton", "tab", "menuitem", "menuitemcheckbox", "menuitemradio",
    "treeitem",
  ];
  const INTERACTIVE = [
    "a[href], button, input:not([type=hidden]), select, textarea, summary, [onclick]",
    "[tabindex]:not([tabindex='-1']), [draggable=true]",
    "[contenteditable]:not([contenteditable=false])",
    ...WIDGETS.map((role) => `[role=${role}]`),
  ].join();
  const UNSHOWN = "script, style, noscript, template";
  // The first match wins.
  const ROLES = Object.entries({
    link: "a[href]",
    button: "button, summary, input:is([type=button], [type=submit], [type=reset], [type=image])",
    checkbox: "input[type=checkbox]",
    radio: "input[type=radio]",
    slider: "input[type=range]",
    spinbutton: "input[type=number]",
    searchbox: "input[type=search]",
    textbox: "input:not([type=hidden], [type=file], [type=color]), textarea",
    listbox: "select[multiple]",
    combobox: "select",
    heading: "h1, h2, h3, h4, h5, h6",
    img: "img:not([alt=''])",
    list: "ul, ol",
    table: "table",
    row: "tr",
    form: "form",
    dialog: "dialog",
    navigation: "nav",
    main: "main",
  });

  let refs = new Map(); // element to ref
  const outlines = [];
  let places; // element to its place among its like; each description starts afresh

  // A form's fields hide its own properties of the same name, and so do a document's forms and
  // images. Those two are read through a stand-in that skips them; `valueOf` gives the node back.
  const standIns = new WeakMap();
  function plain(node) {
    if (!(node instanceof HTMLFormElement || node instanceof Document)) return node;
    const get = (_, key) => {
      const value = Reflect.get(Object.getPrototypeOf(node), key, node);
      return typeof value === "function" ? value.bind(node) : value;
    };
    if (!standIns.has(node)) standIns.set(node, new Proxy(node, { get }));
    return standIns.get(node);
  }
  const page = plain(document);

  const tidy = (text) => text?.replace(/\s+/g, " ").trim() || undefined;
  const brief = (text) => {
    const whole = tidy(text);
    return whole?.length > TEXT_LIMIT ? whole.slice(0, TEXT_LIMIT - 1) + "…" : whole;
  };
  const textOf = (element) => brief(element.innerText ?? element.textContent);
  const parentOf = (element) => plain(element.parentElement) ?? plain(element.parentNode)?.host;
  const childrenOf = (parent) => [...(parent?.children ?? [])].map(plain);
  const hasOwnText = (element) =>
    [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const roleOf = (element) =>
    element.getAttribute("role") || ROLES.find(([, rule]) => element.matches(rule))?.[0];

  function rectOf(element) {
    const { x, y, width, height } = element.getBoundingClientRect();
    return { x, y, width, height };
  }

  function isVisible(element) {
    if (!element.checkVisibility({ visibilityProperty: true })) return false;
    const { width, height } = rectOf(element);
    return width > 0 && height > 0;
  }

  function isInViewport(element) {
    const { x, y, width, height } = rectOf(element);
    return x < innerWidth && y < innerHeight && x + width > 0 && y + height > 0;
  }

  function nameOf(element) {
    const root = plain(element.getRootNode());
    const ids = element.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
    const joined = (labels) => labels.map((label) => label && textOf(label)).join(" ");
    const candidates = [
      joined(ids.map((id) => plain(root.getElementById(id)))),
      element.getAttribute("aria-label"),
      joined([...(element.labels ?? [])]),
      element.getAttribute("alt"),
      element.matches("input:is([type=button], [type=submit], [type=reset])") ? element.value : "",
      element.matches(INTERACTIVE) && !element.matches("select, textarea") ? textOf(element) : "",
      element.getAttribute("placeholder"),
      element.getAttribute("title"),
    ];
    return candidates.map(brief).find(Boolean);
  }

  function attributesOf(element) {
    const present = ATTRIBUTES.filter((name) => element.hasAttribute(name));
    const pairs = present.map((name) => [name, brief(element.getAttribute(name)) ?? ""]);
    return pairs.length ? Object.fromEntries(pairs) : undefined;
  }

  function placeOf(element) {
    if (!places.has(element)) {
      const counts = new Map();
      for (const sibling of childrenOf(plain(element.parentNode))) {
        counts.set(sibling.localName, (counts.get(sibling.localName) ?? 0) + 1);
        places.set(sibling, counts.get(sibling.localName));
      }
    }
    return places.get(element);
  }

  function ancestry(element) {
    const line = [];
    for (let at = element; at; at = parentOf(at)) line.push(at);
    return line;
  }

  function idSelector(element) {
    const id = element.getAttribute("id");
    const selector = id && `#${CSS.escape(id)}`;
    if (!selector || element.getRootNode() !== document) return undefined;
    return page.querySelectorAll(selector).length === 1 ? selector : undefined;
  }

  // Playwright's `>` crosses into a shadow tree.
  function selectorOf(element) {
    const steps = [];
    for (const at of ancestry(element)) {
      const anchor = idSelector(at);
      steps.unshift(anchor ?? `${CSS.escape(at.localName)}:nth-of-type(${placeOf(at)})`);
      if (anchor) break;
    }
    return steps.join(" > ");
  }

  function xpathOf(element) {
    const name = (at) => (at instanceof HTMLElement ? at.localName : `*[name()="${at.localName}"]`);
    return ancestry(element).map((at) => `/${name(at)}[${placeOf(at)}]`).reverse().join("");
  }

  function checkedOf(element) {
    if (element.matches("input:is([type=checkbox], [type=radio])")) return element.checked;
    return { true: true, false: false }[element.getAttribute("aria-checked")];
  }

  function summary(element) {
    return {
      tag: element.localName,
      ref: refs.get(element),
      role: roleOf(element),
      name: nameOf(element),
      inViewport: isInViewport(element),
      attributes: attributesOf(element),
    };
  }

  // Gives the element a ref, if it has none.
  function describe(element) {
    if (!refs.has(element)) refs.set(element, `e${refs.size + 1}`);
    const showsValue = element.matches("input:not([type=password]), textarea, select");
    return {
      ...summary(element),
      text: textOf(element),
      value: showsValue ? element.value.slice(0, TEXT_LIMIT) : undefined,
      disabled: element.matches(":disabled, [aria-disabled=true]") || undefined,
      checked: checkedOf(element),
      selector: selectorOf(element),
      xpath: xpathOf(element),
      rect: rectOf(element),
      parentRef: ancestry(parentOf(element)).map((at) => refs.get(at)).find(Boolean),
    };
  }

  // Topmost first.
  function elementsAt(x, y, root = document) {
    const all = plain(root).elementsFromPoint(x, y).map(plain);
    const own = all.filter((element) => element.getRootNode() === root);
    return own.flatMap((element) =>
      element.shadowRoot ? [...elementsAt(x, y, element.shadowRoot), element] : [element],
    );
  }

  const targetsAt = (x, y, all) => elementsAt(x, y).filter((it) => all || it.matches(INTERACTIVE));

  return {
    async answer(method, args) {
      // Some libraries give arrays a `toJSON`, which this passes over.
      const asItIs = function (key) { return this[key]; };
      return JSON.stringify((await this[method](...args)) ?? null, asItIs);
    },

    state: () => ({
      url: location.href,
      title: page.title,
      scrollX: Math.round(scrollX),
      scrollY: Math.round(scrollY),
      viewportWidth: innerWidth,
      viewportHeight: innerHeight,
    }),

    snapshot(maxElements, includeHidden) {
      refs = new Map();
      places = new Map();
      const dom = [];
      const elements = [];
      let domTruncated = false;
      let truncated = false;
      const top = page.body ?? page.documentElement;
      // `told`: an ancestor's text already holds this element's.
      const pending = top ? [{ element: top, depth: 0, told: false }] : [];
      while (pending.length && !(truncated && domTruncated)) {
        let { element, depth, told } = pending.pop();
        if (element.matches(UNSHOWN)) continue;
        if (includeHidden || isVisible(element)) {
          if (element.matches(INTERACTIVE)) {
            if (elements.length < maxElements) elements.push(describe(element));
            else truncated = true;
          }
          const speaks = !told && hasOwnText(element);
          if (!domTruncated && (speaks || refs.has(element) || roleOf(element))) {
            domTruncated = dom.length === NODE_LIMIT;
            const text = speaks ? textOf(element) : undefined;
            if (!domTruncated) dom.push({ ...summary(element), depth, text });
            told ||= !includeHidden && text?.length < TEXT_LIMIT;
          }
        }
        for (const child of childrenOf(element).reverse()) {
          pending.push({ element: child, depth: depth + 1, told });
        }
        for (const child of childrenOf(element.shadowRoot).reverse()) {
          pending.push({ element: child, depth: depth + 1, told: false });
        }
      }
      return { url: location.href, title: page.title, dom, domTruncated, elements, truncated };
    },

    resolve(ref) {
      const [element] = [...refs].find(([, known]) => known === ref) ?? [];
      return element?.isConnected ? element.valueOf() : null;
    },

    elementAt(x, y) {
      places = new Map();
      const line = ancestry(elementsAt(x, y)[0]);
      const element = line.find((at) => at.matches(INTERACTIVE)) ?? line[0];
      return element && describe(element);
    },

    stackAt(x, y, all) {
      places = new Map();
      return targetsAt(x, y, all).map((element) => {
        const testId = element.getAttribute("data-testid");
        const candidates = [selectorOf(element)];
        if (testId) candidates.push(`[data-testid=${CSS.escape(testId)}]`);
        return {
          tagName: element.localName,
          role: roleOf(element) ?? null,
          visibleText: textOf(element) ?? null,
          ariaName: nameOf(element) ?? null,
          testId,
          boundingBox: rectOf(element),
          preview: brief(element.outerHTML),
          selector: { primary: candidates[0], candidates },
        };
      });
    },

    outline(x, y, all) {
      const frames = targetsAt(x, y, all).map((element) => {
        const { x, y, width, height } = rectOf(element);
        const frame = page.createElement("div");
        frame.style.cssText = `all: initial; position: fixed; pointer-events: none;
          left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px;
          outline: 3px solid red; outline-offset: -3px`;
        frame.popover = "manual"; // the top layer, above even a modal dialog
        page.documentElement.append(frame);
        frame.showPopover();
        return frame;
      });
      outlines.push(...frames);
      return frames.length;
    },

    removeOutlines() {
      for (const frame of outlines.splice(0)) frame.remove();
    },

    scrollBy: (left, top) => scrollBy({ left, top, behavior: "instant" }),

    painted: () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  };
};
