#include "ctl/ui/overview.h"

static const struct {
    const char *word, *explanation;
} shortages[] = {
    {"budget", "slow receivers held every pipe; a smaller pipe-size allows more pipes"},
    {"quota", "the pipe quota was used up; raise fs.pipe-user-pages-soft"},
    {"descriptors", "no descriptor was free; raise the limit (ulimit -n, LimitNOFILE)"},
    {"memory", "the kernel had no memory for a pipe"},
};

struct page {
    struct text *out;
    const struct style *style;
    json_t *status;
};

static void add_label(const struct page *page, enum color color, const char *label)
{
    output_add_colored(page->out, page->style, color, label);
    text_printf(page->out, "%*s", (int)(13 - strlen(label)), "");
}

static void add_field(const struct page *page, const char *before, enum field_kind kind,
                      const char *path)
{
    text_add(page->out, before);
    field_add(page->out, page->style, kind, page->status, path);
}

static void add_size(const struct page *page, enum field_kind kind, json_t *object, const char *key)
{
    field_add(page->out, page->style, kind, object, key);
    if (!page->style->is_readable)
        text_add(page->out, kind == FIELD_SIZE_RATE ? " B/s" : " B");
}

static void add_daemon(const struct page *page)
{
    add_label(page, COLOR_BOLD, "spliced");
    add_field(page, "", FIELD_TEXT, "version");
    add_field(page, ", ", FIELD_STATE, "state");
    add_field(page, ", pid ", FIELD_COUNT, "pid");
    add_field(page, ", up ", FIELD_SECONDS, "uptime_seconds");
    add_field(page, page->style->is_readable ? ", workers " : "s, workers ", FIELD_COUNT,
              "workers");
    add_field(page, ", reloads ", FIELD_COUNT, "reloads.succeeded");
    if (json_integer_value(field_get(page->status, "upgrades.succeeded")))
        add_field(page, ", upgrades ", FIELD_COUNT, "upgrades.succeeded");
    text_add(page->out, "\n");
    add_label(page, COLOR_BOLD, "Connections");
    add_field(page, "", FIELD_COUNT, "connections");
    add_field(page, " of at most ", FIELD_COUNT, "max_connections");
    text_add(page->out, "\n");
}

static void add_paths(const struct page *page)
{
    json_t *rates = field_get(page->status, "bytes_per_second");
    json_t *bytes = rates ? rates : field_get(page->status, "bytes");
    double total = field_sum(page->status, rates ? "bytes_per_second" : "bytes");
    const char *separator = "";
    add_label(page, COLOR_BOLD, "Bytes");
    for (void *at = json_object_iter(bytes); at; at = json_object_iter_next(bytes, at)) {
        const char *path = json_object_iter_key(at);
        double amount = json_number_value(json_object_iter_value(at));
        if (amount <= 0)
            continue;
        text_add(page->out, separator);
        output_add_safe(page->out, path, strlen(path));
        text_add(page->out, " ");
        add_size(page, rates ? FIELD_SIZE_RATE : FIELD_SIZE, bytes, path);
        text_printf(page->out, " (%.1f%%)", 100 * amount / total);
        separator = ", ";
    }
    text_add(page->out, *separator ? "\n" : "none\n");
}

static void add_shortages(const struct page *page)
{
    json_t *counts = field_get(page->status, "pipes.fallbacks");
    json_t *bytes = field_get(page->status, "pipes.fallback_bytes");
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const char *word = json_object_iter_key(at);
        if (field_number(counts, word) <= 0 && field_number(bytes, word) <= 0)
            continue;
        add_label(page, COLOR_NONE, "");
        output_add_safe(page->out, word, strlen(word));
        text_add(page->out, ": ");
        add_size(page, FIELD_SIZE, bytes, word);
        for (size_t i = 0; i < ARRAY_LENGTH(shortages); i++)
            if (strcmp(shortages[i].word, word) == 0)
                text_printf(page->out, ", as %s", shortages[i].explanation);
        text_add(page->out, "\n");
    }
}

static void add_copying_listeners(const struct page *page)
{
    json_t *listeners = field_get(page->status, "listeners");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(listeners); i++)
        count += strcmp(field_string(json_array_get(listeners, i), "relay"), "copy") == 0;
    if (count == 0)
        return;
    add_label(page, COLOR_NONE, "");
    text_printf(page->out, "turned off by `relay copy` on %zu of %zu listeners\n", count,
                json_array_size(listeners));
}

static void add_fast_path(const struct page *page)
{
    json_t *status = page->status;
    add_label(page, COLOR_BOLD, "Fast path");
    if (field_sum(status, "pipes.fallback_bytes_per_second") > 0) {
        output_add_colored(page->out, page->style, COLOR_BAD, "BEING LOST");
        text_add(page->out, ": streams are copied because no pipe is available");
    } else if (field_sum(status, "pipes.fallbacks") > 0) {
        output_add_colored(page->out, page->style, COLOR_WARNING, "LOST AT TIMES");
        text_add(page->out, ": streams were copied because no pipe was available");
    } else {
        output_add_colored(page->out, page->style, COLOR_GOOD, "ok");
        text_add(page->out, ": every stream got a pipe");
    }
    text_add(page->out, "\n");
    add_shortages(page);
    add_copying_listeners(page);
    add_label(page, COLOR_BOLD, "Pipes");
    add_field(page, "", FIELD_COUNT, "pipes.in_use");
    add_field(page, " in use, ", FIELD_COUNT, "pipes.idle");
    add_field(page, " idle, at most ", FIELD_COUNT, "pipes.limit");
    text_add(page->out, " of ");
    add_size(page, FIELD_SIZE, status, "pipes.size");
    text_add(page->out, " each\n");
}

static void add_tls(const struct page *page)
{
    json_t *listeners = field_get(page->status, "listeners");
    double by_kernel = 0;
    double by_openssl = 0;
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        by_kernel += field_number(json_array_get(listeners, i), "tls_sessions.kernel");
        by_openssl += field_number(json_array_get(listeners, i), "tls_sessions.openssl");
    }
    const char *encrypter = field_string(page->status, "tls");
    if (!*encrypter)
        return;
    add_label(page, COLOR_BOLD, "TLS");
    text_add(page->out, strcmp(encrypter, "kernel") == 0
                            ? "the kernel can encrypt\n"
                            : "OpenSSL encrypts, as the kernel has no tls module loaded\n");
    add_label(page, COLOR_NONE, "");
    text_printf(page->out, "sessions so far: kernel %.0f, openssl %.0f\n", by_kernel, by_openssl);
}

static void add_losses(const struct page *page)
{
    json_t *mirrors = field_get(page->status, "mirrors");
    for (size_t i = 0; i < json_array_size(mirrors); i++) {
        json_t *mirror = json_array_get(mirrors, i);
        if (field_number(mirror, "dropped_bytes") <= 0)
            continue;
        add_label(page, COLOR_BAD, "Mirror loss");
        add_size(page, FIELD_SIZE, mirror, "dropped_bytes");
        text_add(page->out, " did not reach ");
        field_add(page->out, page->style, FIELD_TEXT, mirror, "path");
        text_add(page->out, "\n");
    }
    if (field_sum(page->status, "dropped_log_lines") > 0) {
        add_label(page, COLOR_BAD, "Log loss");
        add_field(page, "lines dropped: access log ", FIELD_COUNT, "dropped_log_lines.access");
        add_field(page, ", error log ", FIELD_COUNT, "dropped_log_lines.error");
        text_add(page->out, "\n");
    }
}

static void add_failure(const struct page *page, const char *key, const char *label,
                        const char *outcome)
{
    const char *error = field_string(page->status, key);
    if (!*error)
        return;
    add_label(page, COLOR_BAD, label);
    output_add_colored(page->out, page->style, COLOR_BAD, "FAILED");
    text_printf(page->out, ", so %s\n", outcome);
    add_label(page, COLOR_NONE, "");
    size_t length = strcspn(error, "\n");
    output_add_safe(page->out, error, length);
    text_add(page->out, error[length] ? " (and more: see the log)\n" : "\n");
}

static void add_string(const struct page *page, json_t *object, const char *key, const char *after)
{
    const char *string = field_string(object, key);
    output_add_safe(page->out, string, strlen(string));
    text_add(page->out, after);
}

static void add_kernel_relay(const struct page *page)
{
    json_t *kernel = field_get(page->status, "kernel_relay");
    if (!json_is_object(kernel))
        return;
    add_label(page, COLOR_BOLD, "Kernel relay");
    if (*field_string(kernel, "reason")) {
        output_add_colored(page->out, page->style, COLOR_WARNING, "USING AUTO");
        text_add(page->out, ": ");
        add_string(page, kernel, "reason", "\n");
    } else {
        output_add_colored(page->out, page->style, COLOR_GOOD, "ok");
        add_field(page, ": ", FIELD_COUNT, "kernel_relay.connections");
        add_field(page, " of at most ", FIELD_COUNT, "kernel_relay.capacity");
        text_add(page->out, " connections\n");
    }
    if (field_number(kernel, "refused") > 0) {
        add_label(page, COLOR_NONE, "");
        add_field(page, "connections over its capacity: ", FIELD_COUNT, "kernel_relay.refused");
        text_add(page->out, "\n");
    }
}

static void add_omitted(const struct page *page, size_t lines, size_t max_lines)
{
    if (lines <= max_lines)
        return;
    add_label(page, COLOR_NONE, "");
    text_printf(page->out, "... and %zu more\n", lines - max_lines);
}

static void add_state_age(const struct page *page, json_t *server)
{
    const char *since = field_string(server, "state_since");
    if (*since) {
        text_add(page->out, " (for ");
        field_add(page->out, page->style, FIELD_SECONDS, server, "state_seconds");
        text_add(page->out, page->style->is_readable ? ", since " : "s, since ");
        output_add_safe(page->out, since, strcspn(since, ".Z"));
        text_add(page->out, "Z)");
    }
    text_add(page->out, "\n");
}

// Returns the new count of lines, including those that did not fit.
static size_t add_slow_starts(const struct page *page, json_t *upstream, size_t lines,
                              size_t max_lines)
{
    json_t *servers = field_get(upstream, "servers");
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        json_t *percent = field_get(server, "slow_start_percent");
        if (!json_is_number(percent) || lines++ >= max_lines)
            continue;
        add_label(page, COLOR_BOLD, "Slow start");
        add_string(page, upstream, "name", "/");
        add_string(page, server, "name", ": ");
        text_printf(page->out, "%.0f%% of its share\n", json_number_value(percent));
    }
    return lines;
}

static bool is_in_state(json_t *server, const char *state)
{
    return strcmp(field_string(server, "state"), state) == 0;
}

static bool is_out(json_t *servers)
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        if (json_is_true(field_get(server, "active")) || is_in_state(server, "unchecked"))
            return false;
    }
    return true;
}

static void add_upstream_trouble(const struct page *page, size_t max_lines)
{
    json_t *upstreams = field_get(page->status, "upstreams");
    size_t lines = 0;
    for (size_t i = 0; i < json_array_size(upstreams); i++) {
        json_t *upstream = json_array_get(upstreams, i);
        if (field_number(upstream, "queued") > 0 && lines++ < max_lines) {
            add_label(page, COLOR_WARNING, "Queue");
            add_string(page, upstream, "name", ": ");
            text_printf(page->out, "%.0f waiting for a server\n", field_number(upstream, "queued"));
        }
        json_t *servers = field_get(upstream, "servers");
        if (is_out(servers) && lines++ < max_lines) {
            add_label(page, COLOR_BAD, "No server");
            add_string(page, upstream, "name", "\n");
        }
        for (size_t j = 0; j < json_array_size(servers); j++) {
            json_t *server = json_array_get(servers, j);
            if (!is_in_state(server, "down") || json_is_true(field_get(server, "other_role")) ||
                lines++ >= max_lines)
                continue;
            add_label(page, COLOR_BAD, "Server down");
            add_string(page, upstream, "name", "/");
            add_string(page, server, "name", ": ");
            add_string(page, server, "reason", "");
            add_state_age(page, server);
        }
    }
    // These come last, so that they never push a problem off the screen.
    for (size_t i = 0; i < json_array_size(upstreams); i++)
        lines = add_slow_starts(page, json_array_get(upstreams, i), lines, max_lines);
    add_omitted(page, lines, max_lines);
}

static void add_drop_reasons(const struct page *page, json_t *counts, bool are_rates)
{
    const char *separator = "";
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const char *reason = json_object_iter_key(at);
        if (field_number(counts, reason) <= 0)
            continue;
        text_add(page->out, separator);
        output_add_safe(page->out, reason, strlen(reason));
        text_add(page->out, " ");
        field_add(page->out, page->style, FIELD_COUNT, counts, reason);
        text_add(page->out, are_rates ? "/s" : "");
        separator = ", ";
    }
    text_add(page->out, "\n");
}

static void add_datagram_drops(const struct page *page, size_t max_lines)
{
    bool has_rates = field_get(page->status, "bytes_per_second") != NULL;
    const char *key = has_rates ? "dropped_datagrams_per_second" : "dropped_datagrams";
    json_t *listeners = field_get(page->status, "listeners");
    size_t lines = 0;
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        json_t *listener = json_array_get(listeners, i);
        if (field_sum(listener, key) <= 0 || lines++ >= max_lines)
            continue;
        add_label(page, COLOR_WARNING, "UDP drops");
        add_string(page, listener, "name", ": ");
        add_drop_reasons(page, field_get(listener, key), has_rates);
    }
    add_omitted(page, lines, max_lines);
}

void overview_add(struct text *out, const struct style *style, json_t *status, size_t max_lines)
{
    struct page page = {out, style, status};
    add_daemon(&page);
    add_paths(&page);
    add_fast_path(&page);
    add_kernel_relay(&page);
    add_tls(&page);
    add_upstream_trouble(&page, max_lines);
    add_datagram_drops(&page, max_lines);
    add_losses(&page);
    add_failure(&page, "reloads.last_error", "Last reload", "the earlier conf is in force");
    add_failure(&page, "upgrades.last_error", "Last upgrade", "the old program keeps running");
}

json_t *overview_udp_listeners(json_t *status)
{
    json_t *rows = json_array();
    json_t *listeners = field_get(status, "listeners");
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        json_t *listener = json_array_get(listeners, i);
        if (!field_get(listener, "dropped_datagrams"))
            continue;
        double dropped = MIN(MAX(field_sum(listener, "dropped_datagrams"), 0), 0x1p62);
        json_t *row = json_with(json_copy(listener), "dropped", json_count((uint64_t)dropped));
        if (field_get(listener, "dropped_datagrams_per_second"))
            row = json_with(row, "dropped_per_second",
                            json_real(field_sum(listener, "dropped_datagrams_per_second")));
        rows = json_appended(rows, row);
    }
    return rows;
}

json_t *overview_servers(json_t *status)
{
    json_t *rows = json_array();
    json_t *upstreams = field_get(status, "upstreams");
    for (size_t i = 0; i < json_array_size(upstreams); i++) {
        json_t *upstream = json_array_get(upstreams, i);
        json_t *servers = field_get(upstream, "servers");
        for (size_t j = 0; j < json_array_size(servers); j++) {
            json_t *row = json_copy(json_array_get(servers, j));
            row = json_with(row, "upstream", json_string(field_string(upstream, "name")));
            row = json_with(row, "balance", json_string(field_string(upstream, "balance")));
            rows = json_appended(rows, row);
        }
    }
    return rows;
}
