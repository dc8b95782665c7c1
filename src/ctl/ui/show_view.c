#include "ctl/ui/show_view.h"

#include "spliced/base/units.h"

#define LABEL_WIDTH 11
#define MESSAGE_COLUMN 25 // after the time and the sender
#define MIN_ROOM 20

static const struct {
    const char *reason, *words;
} endings[] = {
    {"done", "it ended normally"},
    {"client-reset", "the client reset it first"},
    {"server-reset", "the server reset it first"},
    {"client-lost", "the client stopped answering"},
    {"server-lost", "the server stopped answering"},
    {"idle-timeout", "spliced ended it, since no byte moved"},
    {"response-timeout", "the server's responses did not come in time"},
    {"half-close-timeout", "one side had finished and the other was silent, so spliced reset it"},
    {"connect-failed", "the server refused or was unreachable, or TLS with it failed"},
    {"connect-timeout", "the server did not accept in time"},
    {"no-server", "no server was usable"},
    {"queue-timeout", "no server had room in time"},
    {"handshake-aborted", "the client left during its handshake"},
    {"killed", "splicectl kill ended it"},
};

static const char *ending_words(const char *reason)
{
    for (size_t i = 0; i < ARRAY_LENGTH(endings); i++)
        if (strcmp(endings[i].reason, reason) == 0)
            return endings[i].words;
    return "spliced ended it";
}

static size_t room_after(const struct style *style, size_t column)
{
    return style->width ? MAX(style->width, column + MIN_ROOM) - column : SIZE_MAX;
}

// Breaks safe text at spaces. The first line is already `column` wide.
static void add_wrapped(struct text *out, const struct style *style, size_t column,
                        const char *words)
{
    size_t room = room_after(style, column);
    while (strlen(words) > room) {
        const char *space = memrchr(words, ' ', room + 1);
        if (!space && !(space = strchr(words, ' ')))
            break;
        text_add_bytes(out, words, (size_t)(space - words));
        text_printf(out, "\n%*s", (int)column, "");
        words = space + 1;
    }
    text_printf(out, "%s\n", words);
}

// One labelled line about a connection.
struct line {
    struct text *out;
    const struct style *style;
    json_t *connection;
    struct text text;
};

static void end_line(struct line *line, const char *label)
{
    if (line->text.length) {
        output_add_colored(line->out, line->style, COLOR_BOLD, label);
        text_printf(line->out, "%*s", (int)(LABEL_WIDTH - strlen(label)), "");
        add_wrapped(line->out, line->style, LABEL_WIDTH, text_string(&line->text));
    }
    line->out->failed |= line->text.failed;
    text_free(&line->text);
}

static void add_duration(struct text *out, double seconds)
{
    if (seconds < 0.001)
        text_printf(out, "%.0f us", seconds * 1e6);
    else if (seconds < 1)
        text_printf(out, "%.1f ms", seconds * 1e3);
    else if (seconds < 60)
        text_printf(out, "%.1f s", seconds);
    else
        text_add(out, duration_text((nanoseconds)MIN(seconds, 1e9) * SECOND).text);
}

// Adds nothing if the field has no value.
static void add_part(struct line *line, const char *before, enum field_kind kind, json_t *object,
                     const char *path, const char *after)
{
    json_t *value = field_get(object, path);
    if (!value || json_is_null(value))
        return;
    text_add(&line->text, line->text.length ? before : before + strspn(before, ", "));
    if (kind == FIELD_SECONDS)
        add_duration(&line->text, json_number_value(value));
    else
        field_add(&line->text, &(struct style){.is_readable = true}, kind, object, path);
    text_add(&line->text, after);
}

static void add_fact(struct line *line, const char *before, enum field_kind kind, const char *path,
                     const char *after)
{
    add_part(line, before, kind, line->connection, path, after);
}

static void add_ends(struct line *line)
{
    json_t *connection = line->connection;
    add_fact(line, "", FIELD_COUNT, "id", "");
    add_fact(line, ", flow ", FIELD_TEXT, "flow", "");
    add_fact(line, ", ", FIELD_TEXT, "transport", "");
    add_fact(line, ", ", FIELD_TEXT, "state", "");
    end_line(line, "connection");
    add_fact(line, "", FIELD_TEXT, "client_address", "");
    add_fact(line, " to ", FIELD_TEXT, "listener_address", "");
    add_fact(line, ", listener ", FIELD_TEXT, "listener", "");
    add_fact(line, ", SNI ", FIELD_TEXT, "sni", "");
    text_add(&line->text, json_is_true(field_get(connection, "from_client.tls")) ? ", TLS" : "");
    end_line(line, "client");
    const char *server = field_string(connection, "server");
    add_fact(line, "", FIELD_TEXT, "server_address", "");
    if (strcmp(server, field_string(connection, "server_address")) != 0)
        add_fact(line, " ", FIELD_TEXT, "server", "");
    add_fact(line, " from ", FIELD_TEXT, "source_address", "");
    if (strcmp(server, field_string(connection, "upstream")) != 0)
        add_fact(line, ", upstream ", FIELD_TEXT, "upstream", "");
    text_add(&line->text, json_is_true(field_get(connection, "from_server.tls")) ? ", TLS" : "");
    add_fact(line, ", connected in ", FIELD_SECONDS, "connect_seconds", "");
    end_line(line, "server");
}

static void add_life(struct line *line)
{
    const char *reason = field_string(line->connection, "reason");
    add_fact(line, "", FIELD_TEXT, "started", "");
    add_fact(line, *reason ? ", lasted " : ", open for ", FIELD_SECONDS, "duration_seconds", "");
    end_line(line, "started");
    add_fact(line, "", FIELD_TEXT, "ended", "");
    add_fact(line, ", ", FIELD_SECONDS, "ago_seconds", " ago");
    end_line(line, "ended");
    add_fact(line, "", FIELD_TEXT, "reason", ": ");
    text_add(&line->text, *reason ? ending_words(reason) : "");
    end_line(line, "reason");
}

static void add_traffic(struct line *line, const char *label, const char *key)
{
    json_t *direction = field_get(line->connection, key);
    double stuck = field_number(direction, "read_bytes") - field_number(direction, "bytes");
    add_part(line, "", FIELD_SIZE, direction, "bytes", "");
    add_part(line, " in ", FIELD_COUNT, direction, "datagrams",
             field_number(direction, "datagrams") == 1 ? " datagram" : " datagrams");
    if (stuck > 0)
        text_printf(&line->text, ", and %.0f bytes not delivered", stuck);
    if (field_number(direction, "bytes") > 0)
        add_part(line, ", then quiet for ", FIELD_SECONDS, direction, "idle_seconds", "");
    end_line(line, label);
}

static void add_network(struct line *line, const char *label, const char *key)
{
    json_t *leg = field_get(line->connection, key);
    add_part(line, "round trip ", FIELD_SECONDS, leg, "rtt_seconds", "");
    add_part(line, " (least ", FIELD_SECONDS, leg, "min_rtt_seconds", ")");
    add_part(line, ", ", FIELD_COUNT, leg, "retransmissions", " retransmitted");
    add_part(line, ", ", FIELD_COUNT, leg, "out_of_order", " out of order");
    end_line(line, label);
}

static void add_timing(struct line *line)
{
    if (field_number(line->connection, "response.count") > 0)
        add_fact(line, "", FIELD_COUNT, "response.count", "");
    add_fact(line, ", mean ", FIELD_SECONDS, "response.mean_seconds", "");
    add_fact(line, ", longest ", FIELD_SECONDS, "response.max_seconds", "");
    add_fact(line, ", one unanswered for ", FIELD_SECONDS, "response.awaited_seconds", "");
    end_line(line, "responses");
    static const char *const holders[][2] = {{"held_seconds.client", " by the client"},
                                             {"held_seconds.server", " by the server"},
                                             {"held_seconds.proxy", " by spliced"}};
    for (size_t i = 0; i < ARRAY_LENGTH(holders); i++)
        if (field_number(line->connection, holders[i][0]) > 0)
            add_fact(line, ", ", FIELD_SECONDS, holders[i][0], holders[i][1]);
    end_line(line, "held up");
    add_network(line, "client net", "client_network");
    add_network(line, "server net", "server_network");
}

// The conversation

static void begin_message(struct text *out, const struct style *style, json_t *seconds,
                          const char *sender)
{
    if (json_is_number(seconds))
        text_printf(out, "%14.6f  ", json_number_value(seconds));
    else
        text_printf(out, "%16s", "");
    if (strcmp(sender, "client") == 0)
        output_add_colored(out, style, COLOR_GOOD, "client > ");
    else if (strcmp(sender, "server") == 0)
        output_add_colored(out, style, COLOR_WARNING, "server < ");
    else
        text_printf(out, "%9s", "");
}

// Each character of `data` stands for one byte.
static void add_data(struct text *out, const struct style *style, json_t *data)
{
    const uint8_t *text = (const uint8_t *)json_string_value(data);
    size_t length = json_string_length(data);
    size_t room = room_after(style, MESSAGE_COLUMN);
    size_t used = 0;
    AUTO_TEXT struct text escaped = {0};
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = text[i];
        if (byte >= 0xc0 && i + 1 < length)
            byte = (uint8_t)(byte << 6 | (text[++i] & 0x3f));
        text_clear(&escaped);
        text_add_escaped(&escaped, &byte, 1);
        if (used + escaped.length > room) {
            text_printf(out, "\n%*s", MESSAGE_COLUMN, "");
            used = 0;
        }
        text_add(out, text_string(&escaped));
        used += escaped.length;
    }
    text_add(out, length ? "\n" : "[an empty datagram]\n");
    out->failed |= escaped.failed;
}

static void add_message(struct text *out, const struct style *style, json_t *message)
{
    begin_message(out, style, field_get(message, "seconds"), field_string(message, "sender"));
    const char *why = field_string(message, "why");
    double missing = field_number(message, "missing_bytes");
    if (strcmp(why, "spliced") == 0)
        text_printf(out, "[%.0f bytes spliced, not kept]\n", missing);
    else if (strcmp(why, "earlier") == 0)
        text_printf(out, "[%.0f earlier bytes, not kept]\n", missing);
    else if (*why)
        text_printf(out, "[%.0f bytes not seen]\n", missing);
    else
        add_data(out, style, field_get(message, "data"));
}

// Adds the finishes up to that time. Returns the index of the next one.
static size_t add_finishes(struct text *out, const struct style *style, json_t *finishes,
                           size_t next, double before)
{
    json_t *finish;
    for (; (finish = json_array_get(finishes, next)) && field_number(finish, "seconds") < before;
         next++) {
        begin_message(out, style, field_get(finish, "seconds"), field_string(finish, "sender"));
        text_add(out, "[finished sending]\n");
    }
    return next;
}

static void add_last_event(struct text *out, const struct style *style, json_t *connection)
{
    const char *reason = field_string(connection, "reason");
    if (!*reason || strcmp(reason, "done") == 0)
        return;
    const char *sender = strcmp(reason, "client-reset") == 0   ? "client"
                         : strcmp(reason, "server-reset") == 0 ? "server"
                                                               : "";
    begin_message(out, style, field_get(connection, "duration_seconds"), sender);
    text_add(out, "[");
    output_add_safe(out, *sender ? "reset" : reason, strlen(*sender ? "reset" : reason));
    text_add(out, "]\n");
}

static const char *why_no_bytes(json_t *connection)
{
    if (field_number(connection, "from_client.read_bytes") == 0 &&
        field_number(connection, "from_server.read_bytes") == 0)
        return "No bytes were relayed.";
    if (json_is_true(field_get(connection, "mirror_recent")))
        return "No bytes were kept: \"mirror recent\" did not select this connection, began after "
               "its last bytes, or needed their memory for others (see buffer=).";
    return "No bytes were kept. To see the last bytes of each connection here, add \"mirror "
           "recent\" to the listener and reload.";
}

static void add_conversation(struct text *out, const struct style *style, json_t *connection)
{
    json_t *messages = field_get(connection, "conversation");
    if (json_array_size(messages) == 0) {
        add_wrapped(out, style, 0, why_no_bytes(connection));
        return;
    }
    output_add_colored(out, style, COLOR_BOLD, "       SECONDS  SENDER   LAST BYTES");
    text_add(out, "\n");
    json_t *finishes = field_get(connection, "finishes");
    size_t next = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        next = add_finishes(out, style, finishes, next, field_number(message, "seconds"));
        add_message(out, style, message);
    }
    add_finishes(out, style, finishes, next, (double)INT64_MAX);
    add_last_event(out, style, connection);
}

static void add_verdict(struct line *line)
{
    add_fact(line, "", FIELD_TEXT, "verdict", "");
    end_line(line, "verdict");
}

void show_view_add(struct text *out, const struct style *style, json_t *connection,
                   enum verdict_place place)
{
    struct line line = {.out = out, .style = style, .connection = connection};
    add_ends(&line);
    add_life(&line);
    add_traffic(&line, "in", "from_client");
    add_traffic(&line, "out", "from_server");
    add_timing(&line);
    if (place == VERDICT_BEFORE_BYTES)
        add_verdict(&line);
    text_add(out, "\n");
    add_conversation(out, style, connection);
    if (place == VERDICT_LAST) {
        text_add(out, "\n");
        add_verdict(&line);
    }
}
