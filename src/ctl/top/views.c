#include "ctl/top/views.h"

#include "ctl/ui/overview.h"

static const struct column client_columns[] = {
    {"CLIENT", "address", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 1},
    {"NEW/S", "accepted_per_second", FIELD_COUNT_RATE, 2},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"SHARE", "share", FIELD_COUNT, 3},
    {"BYTES", "all_bytes", FIELD_SIZE, 4},
    {"ACCEPTED", "accepted", FIELD_COUNT, 5},
    {"IDLE", "idle_seconds", FIELD_SECONDS, 6},
    {0},
};

static const struct column server_columns[] = {
    {"UPSTREAM", "upstream", FIELD_TEXT, 4},
    {"SERVER", "name", FIELD_TEXT, 0},
    {"STATE", "state", FIELD_STATE, 1},
    {"ACTIVE", "active", FIELD_TEXT, 7},
    {"WEIGHT", "weight", FIELD_COUNT, 8},
    {"OPEN", "connections", FIELD_COUNT, 2},
    {"NEW/S", "connected_per_second", FIELD_COUNT_RATE, 5},
    {"FAILED/S", "connect_failures_per_second", FIELD_COUNT_RATE, 3},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"SHARE", "share", FIELD_COUNT, 6},
    {"REASON", "reason", FIELD_TEXT, 9},
    {0},
};

static const struct column connection_columns[] = {
    {"ID", "id", FIELD_COUNT, 0},
    {"LISTENER", "listener", FIELD_TEXT, 4},
    {"CLIENT", "client_address", FIELD_PEER, 1},
    {"SERVER", "server", FIELD_TEXT, 2},
    {"STATE", "state", FIELD_STATE, 6},
    {"AGE", "age_seconds", FIELD_SECONDS, 3},
    {"IN/S", "from_client.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "from_server.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"BYTES", "all_bytes", FIELD_SIZE, 5},
    {"IN-PATH", "from_client.path", FIELD_TEXT, 7},
    {"OUT-PATH", "from_server.path", FIELD_TEXT, 7},
    {"SNI", "sni", FIELD_TEXT, 8},
    {0},
};

static const struct column listener_columns[] = {
    {"LISTENER", "name", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 1},
    {"NEW/S", "accepted_per_second", FIELD_COUNT_RATE, 2},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"SPLICED/S", "bytes_per_second.splice", FIELD_SIZE_RATE, 4},
    {"COPIED/S", "bytes_per_second.copy", FIELD_SIZE_RATE, 3},
    {"DATAGRAMS-IN/S", "client_datagrams_per_second", FIELD_COUNT_RATE, 5},
    {"DATAGRAMS-OUT/S", "server_datagrams_per_second", FIELD_COUNT_RATE, 5},
    {"BIND", "bind", FIELD_TEXT, 6},
    {0},
};

static const struct {
    const char *title;
    const struct column *columns;
} views[VIEW_COUNT] = {
    [VIEW_CLIENTS] = {"Clients", client_columns},
    [VIEW_SERVERS] = {"Servers", server_columns},
    [VIEW_CONNECTIONS] = {"Connections", connection_columns},
    [VIEW_LISTENERS] = {"Listeners", listener_columns},
    [VIEW_STATUS] = {"Status", NULL},
};

const char *view_title(enum view view)
{
    return views[view].title;
}

const struct column *view_columns(enum view view)
{
    return views[view].columns;
}

bool column_is_text(const struct column *column)
{
    return column->kind == FIELD_TEXT || column->kind == FIELD_STATE || column->kind == FIELD_PEER;
}

static bool fields_agree(json_t *one, const char *key, json_t *other, const char *other_key)
{
    return strcmp(field_string(one, key), field_string(other, other_key)) == 0;
}

static bool filter_allows(json_t *filter, const char *key, json_t *row, const char *row_key)
{
    return !field_get(filter, key) || fields_agree(filter, key, row, row_key);
}

// The daemon has applied the FILTER to clients and connections already.
static bool passes_filter(enum view view, json_t *filter, json_t *row)
{
    if (view == VIEW_LISTENERS)
        return filter_allows(filter, "listener", row, "name");
    return view != VIEW_SERVERS || (filter_allows(filter, "upstream", row, "upstream") &&
                                    (filter_allows(filter, "server", row, "name") ||
                                     filter_allows(filter, "server", row, "address")));
}

// Whether "IP:PORT", "[IP]:PORT" or "unix" has this IP.
static bool has_ip(const char *address, const char *ip)
{
    size_t length = strlen(ip);
    bool is_v6 = address[0] == '[';
    address += is_v6;
    return strncmp(address, ip, length) == 0 &&
           (address[length] == (is_v6 ? ']' : ':') || address[length] == '\0');
}

static bool belongs_to_parent(json_t *row, const struct row_choice *choice)
{
    json_t *parent = choice->parent;
    if (choice->parent_view == VIEW_CLIENTS)
        return has_ip(field_string(row, "client_address"), field_string(parent, "address"));
    if (choice->parent_view == VIEW_LISTENERS)
        return fields_agree(row, "listener", parent, "name");
    // The addresses of one host name share its name. That of a `:*` server has no real port.
    const char *address = field_string(parent, "address");
    return fields_agree(row, "upstream", parent, "upstream") &&
           fields_agree(row, "server", parent, "name") &&
           strncmp(field_string(row, "server_address"), address, strcspn(address, "*")) == 0;
}

static bool matches_search(enum view view, json_t *row, const char *search)
{
    AUTO_TEXT struct text cells = {0};
    for (const struct column *column = view_columns(view); *search && column->title; column++) {
        if (column_is_text(column) || column == connection_columns)
            field_add(&cells, &(struct style){.is_readable = true}, column->kind, row,
                      column->path);
        text_add(&cells, "\n");
    }
    return strcasestr(text_string(&cells), search) != NULL;
}

static double sum_of(json_t *row, const char *one, const char *other)
{
    return field_number(row, one) + field_number(row, other);
}

static double traffic_of(json_t *row)
{
    return sum_of(row, "client_bytes_per_second", "server_bytes_per_second") +
           sum_of(row, "from_client.bytes_per_second", "from_server.bytes_per_second");
}

static json_t *key_of(enum view view, json_t *row)
{
    if (view == VIEW_CONNECTIONS)
        return json_sprintf("%.0f", field_number(row, "id"));
    if (view == VIEW_SERVERS)
        return json_sprintf(
            "%s/%s%s%s", field_string(row, "upstream"), field_string(row, "name"),
            fields_agree(row, "name", row, "address") ? "" : " at ",
            fields_agree(row, "name", row, "address") ? "" : field_string(row, "address"));
    return json_string(field_string(row, view == VIEW_CLIENTS ? "address" : "name"));
}

// Returns a copy with the fields that only the screen needs.
static json_t *complete_row(enum view view, json_t *source, double all_traffic)
{
    double traffic = traffic_of(source);
    double bytes = sum_of(source, "client_bytes", "server_bytes") +
                   sum_of(source, "from_client.bytes", "from_server.bytes");
    json_t *row = json_with(json_copy(source), "key", key_of(view, source));
    row = json_with(row, "traffic", json_real(traffic));
    row = json_with(row, "all_bytes", json_real(bytes));
    return json_with(row, "share",
                     traffic > 0 ? json_sprintf("%.0f%%", 100 * traffic / all_traffic)
                                 : json_null());
}

// qsort passes no argument to its comparison.
static struct {
    const char *path;
    bool is_text, is_reversed;
} order;

static int compare_numbers(json_t *first, json_t *second, const char *path)
{
    double lead = field_number(second, path) - field_number(first, path);
    return (lead > 0) - (lead < 0);
}

static int compare_rows(const void *one, const void *other)
{
    json_t *first = *(json_t *const *)(order.is_reversed ? other : one);
    json_t *second = *(json_t *const *)(order.is_reversed ? one : other);
    int result = order.is_text
                     ? strverscmp(field_string(first, order.path), field_string(second, order.path))
                     : compare_numbers(first, second, order.path);
    if (result == 0)
        result = json_is_true(field_get(second, order.path)) -
                 json_is_true(field_get(first, order.path));
    if (result == 0)
        result = compare_numbers(first, second, "all_bytes");
    return result ? result : strverscmp(field_string(first, "key"), field_string(second, "key"));
}

static int sort_rows(enum view view, json_t *rows, struct sort sort)
{
    const struct column *column =
        sort.column == SORT_BY_TRAFFIC ? NULL : &view_columns(view)[sort.column];
    order.path = column && strcmp(column->path, "share") != 0 ? column->path : "traffic";
    order.is_text = column && column_is_text(column);
    order.is_reversed = sort.is_reversed;
    return field_sort(rows, compare_rows);
}

static json_t *source_rows(enum view view, const struct sampler *sampler)
{
    switch (view) {
    case VIEW_CLIENTS:
        return json_incref(field_get(sampler->clients, "clients"));
    case VIEW_SERVERS:
        return overview_servers(sampler->sample);
    case VIEW_CONNECTIONS:
        return json_incref(sampler->connections);
    case VIEW_LISTENERS:
        return json_incref(field_get(sampler->sample, "listeners"));
    default:
        return NULL;
    }
}

json_t *view_rows(enum view view, const struct sampler *sampler, const struct row_choice *choice)
{
    AUTO_JSON json_t *sources = source_rows(view, sampler);
    double all_traffic = 0;
    for (size_t i = 0; i < json_array_size(sources); i++)
        all_traffic += traffic_of(json_array_get(sources, i));
    AUTO_JSON json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(sources); i++) {
        json_t *row = json_array_get(sources, i);
        if (passes_filter(view, sampler->filter, row) &&
            (!choice->parent || belongs_to_parent(row, choice)) &&
            matches_search(view, row, choice->search))
            rows = json_appended(rows, complete_row(view, row, all_traffic));
    }
    return rows && sort_rows(view, rows, choice->sort) == 0 ? json_incref(rows) : NULL;
}
