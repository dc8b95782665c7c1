#include "proxy/observe/access_record.h"

#include <inttypes.h>
#include <string.h>

#include "spliced/base/json.h"
#include "spliced/base/secrets.h"
#include "spliced/base/units.h"
#include "spliced/upstream/upstream.h"

struct field {
    const char *key;
    enum {
        STRING, // NULL if there is none
        COUNT,
        NO_COUNT,
        SECONDS, // negative if there are none
    } kind;
    union {
        const char *string;
        uint64_t count;
        nanoseconds duration;
    };
};

static bool needs_quotes(const char *string)
{
    for (const char *at = string; *at; at++)
        if ((uint8_t)*at <= ' ' || (uint8_t)*at > '~' || strchr("\"\\=", *at))
            return true;
    return false;
}

static void add_text_value(struct text *line, const struct field *field)
{
    if (field->kind == COUNT) {
        text_printf(line, "%" PRIu64, field->count);
    } else if (field->kind == SECONDS && field->duration >= 0) {
        text_printf(line, "%" PRId64 ".%06" PRId64, field->duration / SECOND,
                    field->duration % SECOND / MICROSECOND);
    } else if (field->kind != STRING || !field->string) {
        text_add(line, "-");
    } else if (needs_quotes(field->string)) {
        text_add(line, "\"");
        text_add_escaped(line, field->string, strlen(field->string));
        text_add(line, "\"");
    } else {
        text_add(line, field->string);
    }
}

static json_t *json_value(const struct field *field)
{
    if (field->kind == STRING)
        return json_text(field->string);
    if (field->kind == COUNT)
        return json_count(field->count);
    return field->kind == NO_COUNT || field->duration < 0 ? json_null()
                                                          : json_seconds(field->duration);
}

static void format_line(struct text *line, enum access_format format, const struct field *fields,
                        size_t count)
{
    if (format == ACCESS_JSON) {
        json_t *object = json_object();
        for (size_t i = 0; i < count; i++)
            object = json_with(object, fields[i].key, json_value(&fields[i]));
        text_add_json(line, object);
    } else {
        for (size_t i = 0; i < count; i++) {
            text_printf(line, "%s%s=", i ? " " : "", fields[i].key);
            add_text_value(line, &fields[i]);
        }
    }
    text_add(line, "\n");
}

static const char *masked(const char *string, struct text *scratch)
{
    return string ? secrets_mask(string, scratch) : NULL;
}

#define DIAGNOSIS_FIELD_COUNT 14

static struct field rtt_field(const char *key, const struct leg_facts *leg)
{
    return (struct field){key, SECONDS,
                          .duration = leg->is_known ? leg->rtt_microseconds * MICROSECOND : -1};
}

static struct field packets_field(const char *key, const struct leg_facts *leg, uint32_t count)
{
    return (struct field){key, leg->is_known ? COUNT : NO_COUNT, .count = count};
}

static void add_diagnosis(struct field *out, const struct diagnosis *diagnosis)
{
    const struct response_facts *response = &diagnosis->response;
    const struct leg_facts *client = &diagnosis->legs[SIDE_CLIENT];
    const struct leg_facts *server = &diagnosis->legs[SIDE_SERVER];
    const struct field fields[DIAGNOSIS_FIELD_COUNT] = {
        {"waits_for", STRING, .string = waits_for_word(diagnosis_verdict(diagnosis))},
        {"responses", COUNT, .count = response->count},
        {"response_mean_seconds", SECONDS,
         .duration = response->count ? response->total / (nanoseconds)response->count : -1},
        {"response_max_seconds", SECONDS, .duration = response->count ? response->max : -1},
        {"awaited_seconds", SECONDS, .duration = response->awaited ? response->awaited : -1},
        {"client_held_seconds", SECONDS,
         .duration = diagnosis_held_by_reader(diagnosis, SIDE_CLIENT)},
        {"server_held_seconds", SECONDS,
         .duration = diagnosis_held_by_reader(diagnosis, SIDE_SERVER)},
        {"proxy_held_seconds", SECONDS, .duration = diagnosis->held_by_proxy},
        rtt_field("client_rtt_seconds", client),
        packets_field("client_retransmissions", client, client->retransmitted),
        packets_field("client_out_of_order", client, client->out_of_order),
        rtt_field("server_rtt_seconds", server),
        packets_field("server_retransmissions", server, server->retransmitted),
        packets_field("server_out_of_order", server, server->out_of_order),
    };
    memcpy(out, fields, sizeof(fields));
}

// Like a port probe. A refusal, a timeout or a failure of the server is always worth a line.
static bool is_empty(const struct traffic_view *view, enum close_reason reason)
{
    for (size_t side = 0; side < ARRAY_LENGTH(view->directions); side++)
        if (view->directions[side].delivered || view->directions[side].datagrams)
            return false;
    return reason == CLOSE_DONE || reason == CLOSE_CLIENT_RESET ||
           reason == CLOSE_HANDSHAKE_ABORTED;
}

void access_record_write(struct access_log *log, struct connection *connection,
                         enum close_reason reason, const struct diagnosis *diagnosis)
{
    if (!log->is_on)
        return;
    struct traffic_view view = connection_view(connection, VIEW_SOURCE);
    if (log->skips_empty && is_empty(&view, reason))
        return;
    const struct server *server = connection->server;
    enum transport transport = connection_transport(connection);
    struct unit_text time = time_text(clock_wall());
    struct address_text client = endpoint_text(&connection->client);
    struct address_text local = endpoint_text(connection_local(connection));
    struct address_text source = endpoint_text(&view.source);
    struct address_text server_address = {""};
    if (server)
        server_address = server_address_text_for(server, connection_local(connection)->port);
    struct text scratch[5] = {0};
    const struct field fields[] = {
        {"time", STRING, .string = time.text},
        {"id", COUNT, .count = connection->id},
        {"listener", STRING,
         .string = masked(listener_settings_name(connection->settings), &scratch[0])},
        {"client_address", STRING, .string = client.text},
        {"listener_address", STRING, .string = masked(local.text, &scratch[4])},
        {"upstream", STRING, .string = masked(connection_upstream_name(connection), &scratch[1])},
        {"server", STRING, .string = server ? masked(server->name, &scratch[2]) : NULL},
        {"server_address", STRING,
         .string = server ? masked(server_address.text, &scratch[3]) : NULL},
        {"source_address", STRING, .string = view.source.family ? source.text : NULL},
        {"client_bytes", COUNT, .count = view.directions[SIDE_CLIENT].delivered},
        {"server_bytes", COUNT, .count = view.directions[SIDE_SERVER].delivered},
        {"connect_seconds", SECONDS,
         .duration =
             connection->has_connected ? connection->connect_microseconds * MICROSECOND : -1},
        {"duration_seconds", SECONDS, .duration = clock_now() - connection->accepted_at},
        {"sni", STRING, .string = view.server_name},
    };
    const struct field ending[] = {
        {"reason", STRING, .string = close_reason_word(reason)},
        {"transport", STRING, .string = transport_word(transport)},
        {"client_datagrams", COUNT, .count = view.directions[SIDE_CLIENT].datagrams},
        {"server_datagrams", COUNT, .count = view.directions[SIDE_SERVER].datagrams},
    };
    // A stream has no datagram counts. Its text line ends with the reason, which scripts rely on.
    enum access_format format = log->format;
    size_t left_out = transport == TRANSPORT_UDP ? 0 : format == ACCESS_JSON ? 2 : 3;
    struct field all[ARRAY_LENGTH(fields) + DIAGNOSIS_FIELD_COUNT + ARRAY_LENGTH(ending)];
    memcpy(all, fields, sizeof(fields));
    add_diagnosis(all + ARRAY_LENGTH(fields), diagnosis);
    memcpy(all + ARRAY_LENGTH(fields) + DIAGNOSIS_FIELD_COUNT, ending, sizeof(ending));
    AUTO_TEXT struct text line = {0};
    format_line(&line, format, all, ARRAY_LENGTH(all) - left_out);
    for (size_t i = 0; i < ARRAY_LENGTH(scratch); i++)
        text_free(&scratch[i]);
    access_log_append(log, &line);
}
