#include "ctl/commands/sampler.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "ctl/ui/field.h"
#include "spliced/base/units.h"

#define MAX_BUSIEST 100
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
    if (field_sort(busiest, compare_rates) < 0)
        return NULL;
    for (size_t count = json_array_size(busiest); count > MAX_BUSIEST; count--)
        json_array_remove(busiest, count - 1);
    return json_incref(busiest);
}

static int make_sample(struct sampler *sampler, json_t *status, json_t *connections)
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
    json_decref(sampler->sample);
    sampler->sample = sample;
    return sample ? result : -ENOMEM;
}

int sampler_take(struct sampler *sampler, struct client *client)
{
    AUTO_JSON json_t *status = NULL;
    AUTO_JSON json_t *moving = NULL;
    nanoseconds now = clock_now();
    int result = client_ask(client, client_request("status"), &status);
    if (result == 0) {
        nanoseconds window = WINDOW_SLACK + (sampler->sample ? clock_now() - sampler->asked_at : 0);
        json_t *filter = json_pack("{ss}", "moved_within", duration_text(window).text);
        result =
            client_ask(client, json_with(client_request("connections"), "filter", filter), &moving);
    }
    if (result == 0 &&
        (result = make_sample(sampler, status, field_get(moving, "connections"))) < 0) {
        text_clear(&client->error);
        text_add(&client->error, "out of memory");
    }
    if (result < 0)
        sampler_free(sampler);
    sampler->asked_at = now;
    return result;
}

void sampler_free(struct sampler *sampler)
{
    json_decref(sampler->sample);
    json_decref(sampler->seen);
    *sampler = (struct sampler){0};
}
