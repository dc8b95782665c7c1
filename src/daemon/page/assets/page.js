// Draws status.json. Text reaches the document only as text nodes and attribute values.
"use strict";

const REFRESH_MS = 2000;
const ANSWER_TIMEOUT_MS = 5000;
const GRAPH_SECONDS = 600;
const NEARLY_FULL = 0.9;
const MAX_LISTED = 6;
const RECENT_SECONDS = 60;
const FIRST_ROWS = {listeners: 25, servers: 100, clients: 10, failures: 15};
// When more servers than this match the filter, an upstream lists only a few that are down.
const MAX_UNFOLDED_SERVERS = 60;
const FOLDED_ROWS = 5;
// The close reasons that no client can cause on its own.
const SERVICE_FAILURES = new Set(["connect-failed", "connect-timeout", "no-server", "queue-timeout",
    "server-lost", "file-error", "no-resources", "finisher-lost"]);
const MARKS = {good: "✓", warning: "▲", bad: "✕", muted: "○"};

const view = {
    data: null,
    answeredAt: null,
    failure: null,
    isPaused: false,
    words: [],
    selected: null,
    // The ids of the tables, and "upstream NAME" for the upstreams, that show all their rows.
    expanded: new Set(),
    // How many seconds ago the time under the pointer is, while it is over a graph.
    pointedAge: null,
    // For each count of drops, its last value and when it last rose.
    drops: new Map(),
};

// Formatting

const integers = new Intl.NumberFormat("en");
const count = value => integers.format(value);
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = values => values.reduce((total, value) => total + value, 0);
const rounded = value => count(Number(value.toPrecision(3)));
const clock = time => new Date(time).toLocaleTimeString();
const outOf = (value, limit) => count(value) + (limit ? ` of ${count(limit)}` : "");

function size(bytes) {
    const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let unit = 0;
    for (; bytes >= 1024 && unit < units.length - 1; unit++)
        bytes /= 1024;
    return `${bytes >= 100 ? Math.round(bytes) : rounded(bytes)} ${units[unit]}`;
}

function duration(seconds) {
    const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
    const [name, length] = units.find(unit => seconds >= 2 * unit[1]) || units[3];
    return `${Math.floor(seconds / length)} ${name}`;
}

function listed(names) {
    const rest = names.length - MAX_LISTED;
    return names.slice(0, MAX_LISTED).join(", ") + (rest > 0 ? ` and ${count(rest)} more` : "");
}

// Returns [key, items] for each key, the most frequent first.
function groupBy(items, keyOf) {
    const groups = new Map(items.map(item => [keyOf(item), []]));
    for (const item of items)
        groups.get(keyOf(item)).push(item);
    return [...groups].sort((one, other) => other[1].length - one[1].length);
}

// Updating the document

const SVG_TAGS = new Set(["svg", "g", "path"]);
const byId = id => document.getElementById(id);
const descriptions = new WeakMap();

// Describes an element. Siblings with a `key` keep their elements when their positions change.
function tag(name, {key, ...attributes}, ...children) {
    return {name, key, attributes, children};
}

function createNode({name}) {
    if (name === "#text")
        return document.createTextNode("");
    return SVG_TAGS.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name)
        : document.createElement(name);
}

function updateNode(node, wanted) {
    const old = (descriptions.get(node) || {}).attributes || {};
    descriptions.set(node, wanted);
    if (wanted.name === "#text") {
        if (node.data !== wanted.text)
            node.data = wanted.text;
        return;
    }
    for (const name of Object.keys({...old, ...wanted.attributes})) {
        const value = wanted.attributes[name];
        if (!value)
            node.removeAttribute(name);
        else if (value !== old[name])
            node.setAttribute(name, value);
    }
    update(node, wanted.children);
}

// Changes only what differs, so that the scroll position, selection and focus survive.
function update(parent, ...children) {
    const wanted = new Map();
    children.flat(Infinity).forEach((child, index) => {
        if (!child)
            return;
        const item = typeof child === "string" ? {name: "#text", text: child} : child;
        item.id = `${item.name} ${item.key ? `key ${item.key}` : index}`;
        while (wanted.has(item.id))
            item.id += "+";
        wanted.set(item.id, item);
    });
    const kept = new Map();
    for (const node of [...parent.childNodes]) {
        const {id} = descriptions.get(node) || {};
        if (wanted.has(id))
            kept.set(id, node);
        else
            node.remove();
    }
    let next = parent.firstChild;
    for (const [id, item] of wanted) {
        const node = kept.get(id) || createNode(item);
        updateNode(node, item);
        // Moving a node would clear its selection, so the others move around it.
        if (node === next || node.contains(view.selected))
            next = node.nextSibling;
        else
            parent.insertBefore(node, next);
    }
}

// What is wrong

const isDown = server => server.state === "down" && !server.other_role;
const targetOf = ({upstream, server}) =>
    [upstream, server !== upstream && server].filter(Boolean).join("/");
const isOut = upstream => !upstream.servers.some(server => server.active);
const isNearlyFull = (value, limit) => limit > 0 && value >= NEARLY_FULL * limit;
// `link` has a table's id, and the filter that finds the problem's rows in it.
const problem = (level, title, detail, link) => ({level, title, detail, link});

function allServers(status) {
    return status.upstreams.flatMap(upstream =>
        upstream.servers.map(server => ({...server, path: `${upstream.name}/${server.name}`})));
}

// One problem for all the names, or none if there are no names.
function grouped(level, names, noun, title, link) {
    return names.length > 0 &&
        problem(level, `${plural(names.length, noun)} ${title}`, listed(names), link);
}

function upstreamProblems({upstreams}) {
    const isStarting = upstream => upstream.servers.some(server => server.state === "unchecked");
    const names = test => upstreams.filter(test).map(upstream => upstream.name);
    const queues = upstreams.filter(upstream => upstream.queued)
        .map(upstream => `${upstream.name} (${count(upstream.queued)} waiting)`);
    return [
        grouped("bad", names(u => isOut(u) && !isStarting(u)), "upstream", "with no usable server"),
        grouped("warning", names(u => isOut(u) && isStarting(u)), "upstream",
            "waiting for a first check"),
        grouped("warning", queues, "upstream", "with clients in the queue"),
    ];
}

// Servers that are down for the same reason probably have the same cause.
function serverProblems(servers) {
    const down = servers.filter(isDown).sort((a, b) => a.state_seconds - b.state_seconds);
    const describe = (group, title, reason) => grouped("bad",
        group.map(server => `${server.path} for ${duration(server.state_seconds)}`), "server",
        title, {table: "servers", filter: `down ${reason}`.trim()});
    const groups = groupBy(down, server => server.reason || "");
    const others = groups.splice(MAX_LISTED).flatMap(group => group[1]);
    return [
        groups.map(([reason, group]) => describe(group, `down${reason && ": "}${reason}`, reason)),
        describe(others, "down for other reasons", ""),
    ];
}

// Without health checks, this is the first sign that a server is unreachable.
function failureProblems(failures) {
    const recent = failures.filter(failure => failure.ago_seconds < RECENT_SECONDS);
    const causes = groupBy(recent.filter(failure => SERVICE_FAILURES.has(failure.reason)),
        failure => failure.reason);
    return causes.map(([reason, group]) => problem("warning",
        `Connections ended with ${reason} in the last minute`,
        listed(groupBy(group, failure => targetOf(failure) || failure.listener)
            .map(([name]) => name)), {table: "failures", filter: reason}));
}

function daemonProblems({state, reloads, upgrades, kernel_relay: kernel}) {
    return [
        reloads.last_error && problem("bad",
            "The last reload failed, so the earlier conf is in force", reloads.last_error),
        upgrades.last_error && problem("bad",
            "The last upgrade failed, so the old program keeps running", upgrades.last_error),
        state === "draining" && problem("warning", "The daemon is draining",
            "It exits when its connections have ended."),
        kernel && kernel.reason && problem("warning", "The kernel relay is not in use",
            kernel.reason),
    ];
}

function limitProblems(status, servers) {
    const kernel = status.kernel_relay || {};
    const limits = [
        ["connections", status.connections, status.max_connections],
        ["pipes", status.pipes.in_use, status.pipes.limit],
        ["kernel relay", kernel.connections, kernel.capacity],
        ...status.listeners.map(l => [`listener ${l.name}`, l.connections, l.max_connections]),
        ...servers.map(s => [`server ${s.path}`, s.connections, s.max_connections]),
    ];
    const full = limits.filter(([, value, limit]) => isNearlyFull(value, limit))
        .map(([name, value, limit]) => `${name} (${outOf(value, limit)})`);
    return grouped("warning", full, "limit", "reached or nearly reached");
}

// Returns [what, total] for each count of things that were dropped or refused.
function dropCounts(status) {
    const each = (counts, describe) =>
        Object.entries(counts || {}).map(([word, total]) => [describe(word), total]);
    return [
        ...each(status.dropped_log_lines, log => `${log} log lines dropped`),
        ...each(status.pipes.fallbacks, cause => `streams copied for lack of a pipe (${cause})`),
        ...status.mirrors.map(m => [`bytes dropped by mirror ${m.path}`, m.dropped_bytes]),
        ...status.shadows.map(s =>
            [`bytes dropped by shadow ${s.target} of ${s.listener}`, s.dropped_bytes]),
        ...status.listeners.flatMap(({name, closed, dropped_datagrams: dropped}) => [
            [`clients refused at the limit of ${name}`, closed["listener-limit"] || 0],
            ...each({...dropped, denied: 0}, why => `datagrams dropped by ${name} (${why})`),
        ]),
    ].filter(([, total]) => total > 0);
}

// The counts run from the daemon's start, so only a rise shows that a drop is recent.
function trackDrops(status) {
    const isYoung = status.uptime_seconds < GRAPH_SECONDS;
    view.drops = new Map(dropCounts(status).map(([what, total]) => {
        const old = view.drops.get(what) || {total: 0, roseAt: 0};
        const hasRisen = view.data ? total > old.total : isYoung;
        return [what, {total, roseAt: hasRisen ? Date.now() : old.roseAt}];
    }));
}

function dropProblems() {
    const recent = [], earlier = [];
    for (const [what, {total, roseAt}] of view.drops) {
        const isRecent = view.answeredAt - roseAt < 1000 * GRAPH_SECONDS;
        (isRecent ? recent : earlier).push(`${count(total)} ${what}`);
    }
    return [
        recent.length && problem("warning", "Recent drops", listed(recent)),
        earlier.length && problem("muted", "Drops since the start", listed(earlier)),
    ];
}

// The tab's icon shows the state even when its title is cut off.
function drawTab(level, text) {
    const fill = {good: "seagreen", warning: "orange", bad: "crimson"}[level];
    const icon = "data:image/svg+xml," + encodeURIComponent(
        `<svg xmlns="http://www.w3.org/2000/svg" viewBox="-8 -8 16 16">
         <circle r="7" fill="${fill}"/></svg>`);
    document.title = `${text} · spliced`;
    if (byId("icon").href !== icon)
        byId("icon").href = icon;
}

function problemItem({level, title, detail, link}) {
    return tag("li", {key: title},
        tag("span", {class: level, "aria-hidden": "true"}, MARKS[level]),
        tag("div", {}, tag("strong", {}, title), tag("p", {class: "muted"}, detail)),
        link && tag("button",
            {type: "button", class: "link", "data-table": link.table, "data-filter": link.filter},
            "Show"));
}

function drawHealth({status, failures}) {
    const servers = allServers(status);
    const found = [upstreamProblems(status), daemonProblems(status), serverProblems(servers),
        failureProblems(failures), limitProblems(status, servers), dropProblems()]
        .flat(2).filter(Boolean);
    const [bad, warnings, notes] = ["bad", "warning", "muted"].map(level =>
        found.filter(item => item.level === level));
    const total = bad.length + warnings.length;
    const level = bad.length ? "bad" : total ? "warning" : "good";
    const verdict = total ? plural(total, "problem") : "All is well";
    const inService = servers.filter(server => server.active).length;
    byId("health").className = level;
    update(byId("verdict"), `${MARKS[level]} ${verdict}`);
    update(byId("problems"),
        !total && tag("p", {class: "muted"}, `${plural(status.listeners.length, "listener")}, ` +
            `${plural(inService, "server")} in service`),
        tag("ul", {}, [...bad, ...warnings, ...notes].map(problemItem)));
    drawTab(level, verdict);
}

// Graphs

// The top of a scale: a round number whose half is round too.
function scaleTop(peak, isBytes) {
    if (isBytes)
        return 2 ** Math.ceil(Math.log2(Math.max(peak, 1024)));
    const power = 10 ** Math.floor(Math.log10(Math.max(peak, 2)));
    return power * [1, 2, 4, 6, 8, 10].find(factor => factor * power >= Math.max(peak, 2));
}

function curve({values, color}, step, top) {
    if (!values.length)
        return null;
    const x = index => GRAPH_SECONDS - step * (values.length - 1 - index);
    const points = values.map((value, i) => `${x(i)},${(100 - 100 * value / top).toFixed(1)}`);
    const line = `M${points[0]}L${points.join(" ")}`;
    return tag("g", {class: color},
        tag("path", {class: "area", d: `${line}V100H${x(0)}Z`}),
        tag("path", {class: "line", d: line}));
}

function graph(title, series, step, {isBytes, unit = "", now} = {}) {
    const format = isBytes ? size : value => value >= 100 ? count(Math.round(value))
        : rounded(value);
    const stepsBack = Math.round(view.pointedAge / step);
    const valueOf = ({values}) => values[values.length - 1 - stepsBack] || 0;
    const isPast = stepsBack > 0 && stepsBack < series[0].values.length;
    const headline = now === undefined || stepsBack ? sum(series.map(valueOf)) : now;
    const peak = Math.max(0, ...series.flatMap(line => line.values));
    const top = scaleTop(peak, isBytes);
    const legend = series.length === 1
        ? tag("span", {class: "muted"}, `peak ${format(peak)}${unit}`)
        : series.map((line, i) => tag("span", {class: line.color},
            `${i ? "┅" : "━"} ${line.name} ${format(valueOf(line))}${unit}`));
    const labels = (name, texts) => tag("div", {class: name, "aria-hidden": "true"},
        texts.map(text => tag("span", {}, text)));
    return tag("figure", {},
        tag("figcaption", {}, title,
            tag("b", {}, stepsBack && !isPast ? "–" : format(headline) + unit,
                isPast && tag("small", {class: "muted"}, ` ${duration(stepsBack * step)} ago`)),
            tag("div", {class: "legend"}, legend)),
        tag("div", {class: "plot"},
            labels("scale", [top, top / 2, 0].map(format)),
            tag("svg", {viewBox: `0 0 ${GRAPH_SECONDS} 100`, preserveAspectRatio: "none",
                role: "img", "aria-label": `${title}: at most ${format(peak)}${unit} in 10 min`},
            tag("path", {class: "grid", d: [0, 50, 100].map(y => `M0,${y}H${GRAPH_SECONDS}`)
                .join("")}),
            series.map(line => curve(line, step, top)),
            isPast && tag("path",
                {class: "cursor", d: `M${GRAPH_SECONDS - stepsBack * step},0V100`})),
            labels("times", ["−10 min", "−5", "now"])));
}

function drawGraphs({history, status}) {
    const step = history.step_seconds;
    const line = (key, color, name) => ({values: history[key], color, name});
    update(byId("graphs"),
        graph("Open connections", [line("connections", "first")], step, {now: status.connections}),
        graph("New connections", [line("accepted", "first")], step, {unit: "/s"}),
        graph("Bytes relayed", [line("server_bytes", "first", "servers"),
            line("client_bytes", "second", "clients")], step, {isBytes: true, unit: "/s"}),
        graph("Errors", [line("errors", "bad")], step, {unit: "/s"}));
}

// Tables

function matches(...texts) {
    const text = texts.flat().filter(Boolean).join(" ").toLowerCase();
    return view.words.every(word => text.includes(word));
}

const column = (heading, kind, cell, isLabelled) => ({heading, kind, cell, isLabelled});
const numbers = (heading, cell) => column(heading, "number", cell, true);
const badge = (level, word) => tag("span", {class: `state ${level}`},
    tag("span", {"aria-hidden": "true"}, `${MARKS[level]} `), word);
const timed = (time, text) => tag("time", {datetime: time,
    title: new Date(time).toLocaleString()}, text);
const BYTE_COLUMNS = [
    numbers("From clients", item => size(item.client_bytes)),
    numbers("From servers", item => size(item.server_bytes)),
];

function row(columns, item, attributes) {
    return tag("tr", attributes, columns.map(({heading, kind, cell, isLabelled}, index) =>
        tag(index ? "td" : "th",
            {class: kind, scope: !index && "row", "data-label": isLabelled && heading},
            cell(item))));
}

function expander(id, total, kind) {
    const isExpanded = view.expanded.has(id);
    return tag("button",
        {type: "button", class: kind, "data-expands": id, "aria-expanded": String(isExpanded)},
        isExpanded ? "Show fewer" : `Show all ${total}`);
}

const firstOf = (id, items) => view.expanded.has(id) ? items : items.slice(0, FIRST_ROWS[id]);

// `found` of `total` rows match the filter. `bodies` is empty if there is nothing to show.
function drawTable(id, title, columns, {found, total, summary, bodies, button}) {
    const head = tag("thead", {}, tag("tr", {}, columns.map(({heading, kind}) =>
        tag("th", {scope: "col", class: kind}, heading))));
    update(byId(id),
        tag("h2", {}, `${title} `, tag("span", {class: "muted"},
            outOf(found, view.words.length && total), summary && ` (${summary})`)),
        tag("div", {class: "card"}, bodies.length
            ? tag("table", {"aria-label": title}, head, bodies)
            : tag("p", {class: "muted"}, total ? "None matches the filter." : "None.")),
        button);
}

const tally = (items, keyOf) =>
    listed(groupBy(items, keyOf).map(([key, group]) => `${count(group.length)} ${key}`));

function drawList(id, title, columns, items, {keyOf, textsOf, kindOf}) {
    const found = items.filter(item => matches(...textsOf(item)));
    const rows = firstOf(id, found).map(item => row(columns, item, {key: keyOf(item)}));
    drawTable(id, title, columns, {
        found: found.length,
        total: items.length,
        summary: kindOf && tally(found, kindOf),
        bodies: rows.length ? [tag("tbody", {}, rows)] : [],
        button: found.length > FIRST_ROWS[id] && expander(id, count(found.length)),
    });
}

function drawListeners(status) {
    const out = new Set(status.upstreams.filter(isOut).map(upstream => upstream.name));
    const state = ({removed, to, fallback}) => removed ? ["muted", "removed"]
        : status.state === "draining" ? ["warning", "draining"]
            : !out.has(to) ? ["good", "listening"]
                : fallback && !out.has(fallback) ? ["warning", "fallback"] : ["bad", "no server"];
    const isFailing = listener => state(listener)[0] === "bad";
    drawList("listeners", "Listeners", [
        column("Listener", "", listener => listener.name),
        column("State", "short", listener => badge(...state(listener))),
        column("Address", "address", listener => listed(listener.bind)),
        column("To", "address", listener => listener.to, true),
        numbers("Open", listener => outOf(listener.connections, listener.max_connections)),
        numbers("Accepted", listener => count(listener.accepted)),
        ...BYTE_COLUMNS,
    ], [...status.listeners].sort((one, other) => isFailing(other) - isFailing(one)), {
        keyOf: listener => listener.name,
        textsOf: listener => [listener.name, listener.bind, listener.to, state(listener)[1]],
    });
}

function serverState(server) {
    if (server.state === "down" && server.other_role)
        return ["muted", "other role"];
    return [{up: "good", down: "bad", draining: "warning"}[server.state] || "muted", server.state];
}

const SERVER_COLUMNS = [
    column("Server", "", server =>
        [server.name, server.backup && tag("span", {class: "muted"}, " (backup)")]),
    column("State", "short", server => [badge(...serverState(server)),
        Number.isInteger(server.slow_start_percent) &&
            tag("span", {class: "muted"}, ` slow start, ${server.slow_start_percent}%`)]),
    column("For", "short", server =>
        timed(server.state_since, duration(server.state_seconds)), true),
    column("Reason", "reason", server => server.reason),
    column("Address", "address", server => server.address),
    numbers("Weight", server => count(server.weight)),
    numbers("Open", server => outOf(server.connections, server.max_connections)),
    numbers("Connects", server => count(server.connected)),
    numbers("Failed", server => count(server.connect_failures)),
    numbers("Bytes", server => size(server.client_bytes + server.server_bytes)),
];

function upstreamBody({upstream, servers, down}, isFolded) {
    const inService = upstream.servers.filter(server => server.active).length;
    const facts = [`${count(inService)} of ${count(upstream.servers.length)} in service`,
        down.length && `${count(down.length)} down`,
        `${count(sum(upstream.servers.map(server => server.connections)))} open`,
        upstream.queued && `${count(upstream.queued)} waiting`, upstream.balance];
    const id = `upstream ${upstream.name}`;
    const few = isFolded && servers.length > 1 ? down.slice(0, FOLDED_ROWS) : servers;
    const shown = view.expanded.has(id) ? servers : few;
    return tag("tbody", {key: upstream.name},
        tag("tr", {class: "group"},
            tag("th", {scope: "rowgroup", colspan: SERVER_COLUMNS.length}, `${upstream.name} `,
                tag("span", {class: inService ? "muted" : "bad"},
                    facts.filter(Boolean).join(" · ")),
                few.length < servers.length && expander(id, count(servers.length), "link"))),
        shown.map(server => row(SERVER_COLUMNS, server,
            {key: `${server.name} ${server.address}`, class: isDown(server) && "failing"})));
}

// An upstream's servers that match the filter, with those that are down first.
function filterUpstream(upstream) {
    const found = upstream.servers.filter(server => matches(`${upstream.name}/${server.name}`,
        server.address, serverState(server)[1], server.reason, server.backup && "backup"));
    const down = found.filter(isDown);
    return {upstream, down, servers: [...down, ...found.filter(server => !isDown(server))]};
}

function drawServers({upstreams}) {
    const severity = ({upstream, down}) => isOut(upstream) ? 2 : Math.min(down.length, 1);
    const groups = upstreams.map(filterUpstream)
        .filter(({upstream, servers}) => servers.length || matches(upstream.name))
        .sort((one, other) => severity(other) - severity(one));
    const found = groups.flatMap(group => group.servers);
    drawTable("servers", "Servers", SERVER_COLUMNS, {
        found: found.length,
        total: sum(upstreams.map(upstream => upstream.servers.length)),
        summary: tally(found, server => serverState(server)[1]),
        bodies: firstOf("servers", groups)
            .map(group => upstreamBody(group, found.length > MAX_UNFOLDED_SERVERS)),
        button: groups.length > FIRST_ROWS.servers &&
            expander("servers", plural(groups.length, "upstream")),
    });
}

function drawClients(clients) {
    const top = Math.max(1, ...clients.map(client => client.bytes_per_second));
    drawList("clients", "Busiest clients", [
        column("Client", "", client => client.client),
        numbers("Rate", client => `${size(client.bytes_per_second)}/s`),
        column("", "share", client =>
            tag("svg", {viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true"},
                tag("path", {d: `M0,0H${(client.bytes_per_second / top).toFixed(3)}V1H0Z`}))),
        numbers("Open", client => count(client.connections)),
        numbers("Accepted", client => count(client.total_connections)),
        numbers("Bytes", client => size(client.bytes)),
    ], clients, {keyOf: client => client.client, textsOf: client => [client.client]});
}

function drawFailures(failures) {
    drawList("failures", "Recent failures", [
        column("Close reason", "short", failure =>
            tag("span", {class: SERVICE_FAILURES.has(failure.reason) && "bad"}, failure.reason)),
        column("Ended", "short", failure =>
            timed(failure.ended, `${duration(failure.ago_seconds)} ago`)),
        column("Client", "address", failure => failure.client_address, true),
        column("Listener", "", failure =>
            [failure.listener, failure.sni && ` (${failure.sni})`], true),
        column("Server", "", targetOf, true),
        numbers("Lasted", ({duration_seconds: seconds}) =>
            seconds < 2 ? `${Math.round(1000 * seconds)} ms` : duration(seconds)),
        numbers("Id", failure => String(failure.id)),
    ], failures, {
        keyOf: failure => String(failure.id),
        textsOf: failure => [failure.reason, failure.client_address, failure.listener, failure.sni,
            targetOf(failure), failure.server_address],
        kindOf: failure => failure.reason,
    });
}

// The page

function drawNotice() {
    const age = view.data ? ` This is the state at ${clock(view.answeredAt)}.` : "";
    document.body.classList.toggle("stale", Boolean(view.failure));
    update(byId("notice"), view.isPaused ? `Paused.${age}`
        : view.failure && `No status from the daemon: ${view.failure}.${age} Trying again.`);
    if (view.failure)
        drawTab("bad", "No answer");
}

function draw() {
    if (view.data) {
        const {status, clients, failures} = view.data;
        view.selected = getSelection().anchorNode;
        view.words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
        update(byId("daemon"), [`Version ${status.version}`, `pid ${status.pid}`,
            `up ${duration(status.uptime_seconds)}`, plural(status.workers, "worker"),
            `${outOf(status.connections, status.max_connections)} connections`,
            `updated ${clock(view.answeredAt)}`].map(text => tag("span", {}, `${text} `)));
        drawHealth(view.data);
        drawGraphs(view.data);
        drawListeners(status);
        drawServers(status);
        drawClients(clients);
        drawFailures(failures);
        document.querySelector("main").hidden = false;
    }
    drawNotice();
}

async function fetchStatus() {
    // fetch() refuses a URL with a password, which the page's own URL may have.
    const url = new URL("status.json", location.origin + location.pathname);
    let response, text;
    try {
        response = await fetch(url,
            {cache: "no-store", signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS)});
        text = await response.text();
    } catch (error) {
        throw new Error("it does not answer", {cause: error});
    }
    if (!response.ok)
        throw new Error(`the answer was HTTP ${response.status}`);
    return JSON.parse(text);
}

function show(data) {
    if (view.isPaused)
        return;
    trackDrops(data.status);
    Object.assign(view, {data, answeredAt: Date.now(), failure: null});
    draw();
}

function refresh() {
    return fetchStatus().then(show).catch(error => {
        view.failure = error.message;
        drawNotice();
    });
}

async function keepRefreshing() {
    if (!view.isPaused)
        await refresh();
    setTimeout(keepRefreshing, REFRESH_MS);
}

function setUpTheme() {
    const choice = byId("theme");
    const system = matchMedia("(prefers-color-scheme: dark)");
    const apply = () => document.documentElement.classList.toggle("dark",
        choice.value === "auto" ? system.matches : choice.value === "dark");
    system.addEventListener("change", apply);
    choice.addEventListener("change", apply);
    try {
        choice.value = localStorage.getItem("theme") || "auto";
        choice.addEventListener("change", () => localStorage.setItem("theme", choice.value));
    } catch (error) {
        // The browser forbids storage, so the choice lasts only as long as the page.
    }
    apply();
}

function setUpFilter() {
    const filter = byId("filter");
    const readUrl = () => {
        filter.value = new URLSearchParams(location.hash.slice(1)).get("filter") || "";
        draw();
    };
    const writeUrl = () => {
        location.hash = new URLSearchParams({filter: filter.value});
    };
    readUrl();
    addEventListener("hashchange", readUrl);
    filter.addEventListener("input", draw);
    filter.addEventListener("change", writeUrl);
    document.addEventListener("keydown", event => {
        if (event.key === "/" && event.target !== filter) {
            event.preventDefault();
            filter.focus();
            filter.select();
        }
    });
    byId("problems").addEventListener("click", ({target: {dataset}}) => {
        if (!dataset.table)
            return;
        filter.value = dataset.filter;
        writeUrl();
        draw();
        byId(dataset.table).scrollIntoView();
    });
}

function setUpButtons() {
    byId("pause").addEventListener("click", event => {
        view.isPaused = !view.isPaused;
        event.target.textContent = view.isPaused ? "Resume" : "Pause";
        drawNotice();
    });
    document.addEventListener("click", event => {
        const id = event.target.getAttribute("data-expands");
        if (!id)
            return;
        if (!view.expanded.delete(id))
            view.expanded.add(id);
        draw();
    });
}

function setUpGraphs() {
    const follow = ({target, clientX}) => {
        const plot = target.closest("svg");
        const box = plot && plot.getBoundingClientRect();
        view.pointedAge = box && GRAPH_SECONDS * Math.max(box.right - clientX, 0) / box.width;
        drawGraphs(view.data);
    };
    byId("graphs").addEventListener("pointermove", follow);
    byId("graphs").addEventListener("pointerleave", follow);
}

setUpTheme();
setUpFilter();
setUpButtons();
setUpGraphs();
keepRefreshing();
