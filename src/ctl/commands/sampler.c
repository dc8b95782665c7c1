#include "ctl/commands/sampler.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "ctl/ui/field.h"
#include "spliced/base/units.h"

#define MAX_BUSIEST 100
// With more connections than this, listing the idle ones too would burden the daemon.
#define MAX_WITH_IDLE 2000
// The daemon does not report closes, so a connection is forgotten after this many idle samples.
#define ROUNDS_REMEMBERED 60
// Covers the time that a request takes to reach the workers.
#define WINDOW_SLACK SECOND

static const char *const directions[] = {"from_client", "from_server"};

static json_t *rate_of(double now, double before, double seconds)
{
    // A count that fell was reset.
    double change = now >= before ? now - before : now;
    return json_real(round(10 * change / MAX(seconds, 1e-6)) / 10);
}

// Adds KEY_per_second to `now`, for a count or an object of counts. Returns 0 or -ENOMEM.
static int add_rate(json_t *now, json_t *before, const char *key, double seconds)
{
    json_t *counts = json_object_get(now, key);
    json_t *old = json_object_get(before, key);
    if (!counts)
        return 0;
    json_t *rate = json_is_object(counts)
                       ? json_object()
                       : rate_of(json_number_value(counts), json_number_value(old), seconds);
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const char *part = json_object_iter_key(at);
        rate = json_with(rate, part,
                         rate_of(field_number(counts, part), field_number(old, part), seconds));
    }
    char name[64];
    snprintf(name, sizeof(name), "%s_per_second", key);
    return json_object_set_new(now, name, rate) < 0 ? -ENOMEM : 0;
}

// Finds `row` in the previous sample. It is at index `hint`, unless a reload has moved it.
static json_t *find_earlier(json_t *rows, json_t *row, size_t hint)
{
    size_t count = json_array_size(rows);
    for (size_t i = 0; i < count; i++) {
        json_t *other = json_array_get(rows, (hint + i) % count);
        if (strcmp(field_string(other, "name"), field_string(row, "name")) == 0 &&
            strcmp(field_string(other, "address"), field_string(row, "address")) == 0)
            return other;
    }
    return NULL;
}

static int add_row_rates(json_t *now, json_t *before, const char *list, double seconds)
{
    static const char *const keys[] = {"accepted",         "connected",        "connect_failures",
                                       "client_bytes",     "server_bytes",     "bytes",
                                       "client_datagrams", "server_datagrams", "dropped_datagrams"};
    json_t *rows = field_get(now, list);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_t *earlier = find_earlier(field_get(before, list), row, i);
        for (size_t k = 0; k < ARRAY_LENGTH(keys); k++)
            if (add_rate(row, earlier, keys[k], seconds) < 0)
                return -ENOMEM;
    }
    return 0;
}

static int add_status_rates(json_t *now, json_t *before, double seconds)
{
    if (add_rate(now, before, "bytes", seconds) < 0 ||
        add_rate(field_get(now, "pipes"), field_get(before, "pipes"), "fallback_bytes", seconds) <
            0 ||
        add_row_rates(now, before, "listeners", seconds) < 0)
        return -ENOMEM;
    json_t *upstreams = field_get(now, "upstreams");
    for (size_t i = 0; i < json_array_size(upstreams); i++) {
        json_t *upstream = json_array_get(upstreams, i);
        json_t *earlier = find_earlier(field_get(before, "upstreams"), upstream, i);
        if (add_row_rates(upstream, earlier, "servers", seconds) < 0)
            return -ENOMEM;
    }
    return 0;
}

static double total_rate(json_t *connection)
{
    return field_number(connection, "from_client.bytes_per_second") +
           field_number(connection, "from_server.bytes_per_second");
}

static int compare_rates(const void *one, const void *other)
{
    json_t *first = *(json_t *const *)one;
    json_t *second = *(json_t *const *)other;
    double lead = total_rate(second) - total_rate(first);
    if (lead == 0)
        lead = field_number(first, "id") - field_number(second, "id");
    return (lead > 0) - (lead < 0);
}

// Adds the connection's rates and stores its counts. Returns 1 if it moved bytes, 0, or -ENOMEM.
static int follow_connection(struct sampler *sampler, json_t *connection, double seconds)
{
    char id[32];
    snprintf(id, sizeof(id), "%.0f", field_number(connection, "id"));
    json_t *earlier = json_object_get(sampler->seen, id);
    double age = field_number(connection, "age_seconds");
    if (earlier && json_integer_value(field_get(earlier, "round")) == sampler->round - 1)
        seconds = age - field_number(earlier, "age");
    // An old connection that was idle has no earlier count, so it has no rate in this sample.
    bool is_known = earlier || age <= seconds;
    bool has_moved = false;
    json_t *note = json_pack("{sIsf}", "round", sampler->round, "age", age);
    for (size_t i = 0; i < ARRAY_LENGTH(directions); i++) {
        json_t *direction = field_get(connection, directions[i]);
        double bytes = field_number(direction, "bytes");
        double before = field_number(earlier, directions[i]);
        note = json_with(note, directions[i], json_real(bytes));
        has_moved |=
            bytes > before && (is_known || field_number(direction, "idle_seconds") <= seconds);
        json_object_set_new(direction, "bytes_per_second",
                            is_known ? rate_of(bytes, before, seconds) : json_null());
    }
    return json_object_set_new(sampler->seen, id, note) < 0 ? -ENOMEM : has_moved;
}

static void forget_idle(struct sampler *sampler)
{
    for (void *at = json_object_iter(sampler->seen), *next; at; at = next) {
        next = json_object_iter_next(sampler->seen, at);
        json_int_t round = json_integer_value(field_get(json_object_iter_value(at), "round"));
        if (sampler->round - round > ROUNDS_REMEMBERED)
            json_object_del(sampler->seen, json_object_iter_key(at));
    }
}

// Returns a new reference to the rows, or NULL if out of memory.
static json_t *keep_busiest(json_t *rows, int (*compare)(const void *, const void *))
{
    if (field_sort(rows, compare) < 0)
        return NULL;
    for (size_t count = json_array_size(rows); count > MAX_BUSIEST; count--)
        json_array_remove(rows, count - 1);
    return json_incref(rows);
}

static json_t *choose_busiest(struct sampler *sampler, json_t *connections, double seconds)
{
    AUTO_JSON json_t *busiest = json_array();
    for (size_t i = 0; i < json_array_size(connections); i++) {
        json_t *connection = json_array_get(connections, i);
        int has_moved = follow_connection(sampler, connection, seconds);
        if (has_moved < 0 || (has_moved && json_array_append(busiest, connection) < 0))
            return NULL;
    }
    forget_idle(sampler);
    return keep_busiest(busiest, compare_rates);
}

// Adds the rates to each client of a `clients` reply. Returns 0 or -ENOMEM.
static int add_client_rates(json_t *now, json_t *before, double seconds)
{
    static const char *const keys[][2] = {{"accepted", "accepted_per_second"},
                                          {"client_bytes", "client_bytes_per_second"},
                                          {"server_bytes", "server_bytes_per_second"}};
    AUTO_JSON json_t *by_address = json_object();
    json_t *rows = field_get(before, "clients");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (json_object_set(by_address, field_string(row, "address"), row) < 0)
            return -ENOMEM;
    }
    // A client that a complete list did not have is new, so it started from 0.
    bool was_complete =
        json_is_true(field_get(before, "counts_ended")) && field_number(before, "omitted") == 0;
    rows = field_get(now, "clients");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_t *earlier = json_object_get(by_address, field_string(row, "address"));
        for (size_t k = 0; k < ARRAY_LENGTH(keys); k++) {
            // A total falls when the daemon forgets a part of it. The rest is not new traffic.
            double old = field_number(earlier, keys[k][0]);
            double count = MAX(field_number(row, keys[k][0]), old);
            json_t *rate = earlier || was_complete ? rate_of(count, old, seconds) : json_null();
            if (json_object_set_new(row, keys[k][1], rate) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static double client_rate(json_t *client)
{
    return field_number(client, "client_bytes_per_second") +
           field_number(client, "server_bytes_per_second");
}

static int compare_clients(const void *one, const void *other)
{
    json_t *first = *(json_t *const *)one;
    json_t *second = *(json_t *const *)other;
    double lead = client_rate(second) - client_rate(first);
    if (lead != 0)
        return lead > 0 ? 1 : -1;
    return strverscmp(field_string(first, "address"), field_string(second, "address"));
}

static json_t *choose_busiest_clients(json_t *clients)
{
    AUTO_JSON json_t *busiest = json_array();
    for (size_t i = 0; i < json_array_size(clients); i++) {
        json_t *client = json_array_get(clients, i);
        bool is_active = client_rate(client) + field_number(client, "accepted_per_second") > 0;
        if (is_active && json_array_append(busiest, client) < 0)
            return NULL;
    }
    return keep_busiest(busiest, compare_clients);
}

static int make_sample(struct sampler *sampler, json_t *status, json_t *connections,
                       json_t *clients)
{
    json_t *before = sampler->sample;
    double seconds =
        field_number(status, "uptime_seconds") - field_number(before, "uptime_seconds");
    if (!before || seconds <= 0 || field_number(status, "pid") != field_number(before, "pid")) {
        sampler_free(sampler);
        sampler->seen = json_object();
        seconds = 0;
    }
    sampler->round++;
    sampler->has_rates = seconds > 0;
    json_t *sample = json_incref(status);
    sample = json_with(sample, "time", json_text(time_text(clock_wall()).text));
    sample = json_with(sample, "interval_seconds", json_real(round(seconds * 1e6) / 1e6));
    sample =
        json_with(sample, "busiest_connections", choose_busiest(sampler, connections, seconds));
    int result = sampler->has_rates ? add_status_rates(status, sampler->sample, seconds) : 0;
    if (result == 0)
        result = add_client_rates(clients, sampler->clients, seconds);
    sample =
        json_with(sample, "busiest_clients",
                  clients ? choose_busiest_clients(field_get(clients, "clients")) : json_null());
    json_decref(sampler->sample);
    json_decref(sampler->connections);
    json_decref(sampler->clients);
    sampler->sample = sample;
    sampler->connections = json_incref(connections);
    sampler->clients = json_incref(clients);
    return sample ? result : -ENOMEM;
}

static json_t *request_for(const struct sampler *sampler, const char *command)
{
    return json_with(client_request(command), "filter",
                     sampler->filter ? json_copy(sampler->filter) : json_object());
}

static int ask_for_connections(const struct sampler *sampler, struct client *client, bool with_idle,
                               json_t **reply)
{
    json_t *request = request_for(sampler, "connections");
    nanoseconds window = WINDOW_SLACK + (sampler->sample ? clock_now() - sampler->asked_at : 0);
    if (!with_idle)
        json_object_set_new(field_get(request, "filter"), "moved_within",
                            json_text(duration_text(window).text));
    return client_ask(client, request, reply);
}

// Succeeds with no reply if the daemon is too old to have the command.
static int ask_for_clients(const struct sampler *sampler, struct client *client, json_t **reply)
{
    int result = client_ask(client, request_for(sampler, "clients"), reply);
    return result == -EREMOTE && strstr(text_string(&client->error), "has no command") ? 0 : result;
}

int sampler_take(struct sampler *sampler, struct client *client)
{
    AUTO_JSON json_t *status = NULL;
    AUTO_JSON json_t *clients = NULL;
    AUTO_JSON json_t *listing = NULL;
    nanoseconds now = clock_now();
    int result = client_ask(client, client_request("status"), &status);
    bool with_idle = field_get(sampler->filter, "idle") ||
                     (sampler->wants_idle && field_number(status, "connections") <= MAX_WITH_IDLE);
    // The clients come next, since their rates go by the time in the status.
    if (result == 0)
        result = ask_for_clients(sampler, client, &clients);
    if (result == 0)
        result = ask_for_connections(sampler, client, with_idle, &listing);
    if (result == 0 &&
        (result = make_sample(sampler, status, field_get(listing, "connections"), clients)) < 0) {
        text_clear(&client->error);
        text_add(&client->error, "out of memory");
    }
    if (result < 0)
        sampler_free(sampler);
    sampler->has_idle = with_idle;
    sampler->asked_at = now;
    return result;
}

void sampler_free(struct sampler *sampler)
{
    json_decref(sampler->sample);
    json_decref(sampler->connections);
    json_decref(sampler->clients);
    json_decref(sampler->seen);
    *sampler = (struct sampler){.filter = sampler->filter, .wants_idle = sampler->wants_idle};
}
