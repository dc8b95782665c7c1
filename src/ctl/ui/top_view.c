#include "ctl/ui/top_view.h"

#include "ctl/ui/overview.h"
#include "ctl/ui/table.h"

// A blank line and the titles.
#define SECTION_OVERHEAD 2
#define TROUBLE_LINES 3

static const struct column listener_columns[] = {
    {"LISTENER", "name", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 0},
    {"NEW/S", "accepted_per_second", FIELD_COUNT_RATE, 1},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"SPLICED/S", "bytes_per_second.splice", FIELD_SIZE_RATE, 3},
    {"COPIED/S", "bytes_per_second.copy", FIELD_SIZE_RATE, 2},
    {0},
};

static const struct column udp_columns[] = {
    {"UDP-LISTENER", "name", FIELD_TEXT, 0},
    {"DATAGRAMS-IN/S", "client_datagrams_per_second", FIELD_COUNT_RATE, 0},
    {"DATAGRAMS-OUT/S", "server_datagrams_per_second", FIELD_COUNT_RATE, 0},
    {"DROPPED/S", "dropped_per_second", FIELD_COUNT_RATE, 0},
    {0},
};

static const struct column server_columns[] = {
    {"UPSTREAM", "upstream", FIELD_TEXT, 3},
    {"SERVER", "name", FIELD_TEXT, 0},
    {"STATE", "state", FIELD_STATE, 0},
    {"ACTIVE", "active", FIELD_TEXT, 5},
    {"WEIGHT", "weight", FIELD_COUNT, 6},
    {"OPEN", "connections", FIELD_COUNT, 1},
    {"NEW/S", "connected_per_second", FIELD_COUNT_RATE, 4},
    {"FAILED/S", "connect_failures_per_second", FIELD_COUNT_RATE, 2},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {0},
};

static const struct column connection_columns[] = {
    {"ID", "id", FIELD_COUNT, 0},
    {"LISTENER", "listener", FIELD_TEXT, 1},
    {"CLIENT", "client_address", FIELD_PEER, 0},
    {"SERVER", "server", FIELD_TEXT, 2},
    {"AGE", "age_seconds", FIELD_SECONDS, 3},
    {"IN/S", "from_client.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "from_server.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"IN", "from_client.bytes", FIELD_SIZE, 4},
    {"OUT", "from_server.bytes", FIELD_SIZE, 4},
    {"IN-PATH", "from_client.path", FIELD_TEXT, 5},
    {"OUT-PATH", "from_server.path", FIELD_TEXT, 5},
    {0},
};

struct section {
    const struct column *columns;
    json_t *rows;
    size_t lines; // for rows
};

static bool is_shown(const struct section *section)
{
    return section->columns != udp_columns || json_array_size(section->rows) > 0;
}

static double traffic_of(json_t *row)
{
    return field_number(row, "client_bytes_per_second") +
           field_number(row, "server_bytes_per_second");
}

static int compare_traffic(const void *one, const void *other)
{
    json_t *first = *(json_t *const *)one;
    json_t *second = *(json_t *const *)other;
    double lead = traffic_of(second) - traffic_of(first);
    if (lead != 0)
        return lead > 0 ? 1 : -1;
    return strverscmp(field_string(first, "name"), field_string(second, "name"));
}

// Shares the lines round-robin, so that a short table leaves its share to the others.
static void share_lines(struct section *sections, size_t count, size_t lines)
{
    for (bool is_wanted = true; is_wanted;) {
        is_wanted = false;
        for (size_t i = 0; i < count && lines > 0; i++) {
            if (sections[i].lines == json_array_size(sections[i].rows))
                continue;
            sections[i].lines++;
            lines--;
            is_wanted = true;
        }
    }
}

static void add_section(struct text *out, const struct style *style, const struct section *section)
{
    size_t count = json_array_size(section->rows);
    bool is_cut = section->lines < count;
    bool has_more_line = is_cut && section->lines > 1;
    if (is_cut && section->columns != connection_columns)
        out->failed |= field_sort(section->rows, compare_traffic) < 0;
    text_add(out, "\n");
    table_add(out, style, section->columns, section->rows, section->lines - has_more_line);
    if (has_more_line)
        text_printf(out, "... and %zu more\n", count - section->lines + 1);
}

void top_view_add(struct text *out, const struct style *style, json_t *sample, size_t height)
{
    size_t start = out->length;
    overview_add(out, style, sample, TROUBLE_LINES);
    AUTO_JSON json_t *listeners = json_copy(field_get(sample, "listeners"));
    AUTO_JSON json_t *servers = overview_servers(sample);
    AUTO_JSON json_t *udp_listeners = overview_udp_listeners(sample);
    out->failed |= !servers || !udp_listeners;
    struct section sections[] = {
        {listener_columns, listeners, 0},
        {udp_columns, udp_listeners, 0},
        {server_columns, servers, 0},
        {connection_columns, field_get(sample, "busiest_connections"), 0},
    };
    size_t used = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(sections); i++)
        used += is_shown(&sections[i]) ? SECTION_OVERHEAD : 0;
    for (size_t i = start; i < out->length; i++)
        used += out->data[i] == '\n';
    share_lines(sections, ARRAY_LENGTH(sections), height > used ? height - used : 0);
    for (size_t i = 0; i < ARRAY_LENGTH(sections); i++)
        if (is_shown(&sections[i]))
            add_section(out, style, &sections[i]);
}
