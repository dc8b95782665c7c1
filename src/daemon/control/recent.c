#include "daemon/control/recent.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/control/connections.h"
#include "spliced/base/units.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/recent/recent_list.h"
#include "spliced/proxy/recent/tail_store.h"

static void add_error(struct text *out, const struct failure *failure)
{
    text_add_json(out, json_with(json_object(), "error", json_text(failure->message)));
}

static json_t *describe_endpoint(const struct endpoint *endpoint)
{
    return json_text(endpoint->family ? endpoint_text(endpoint).text : NULL);
}

static json_t *describe_time(nanoseconds time)
{
    return json_text(time_text(clock_wall() - (clock_now() - time)).text);
}

static json_t *describe_direction(const struct summary *summary, enum side sender)
{
    const struct summary_direction *direction = &summary->directions[sender];
    json_t *out = json_with(json_object(), "bytes", json_count(direction->delivered));
    if (summary->transport == TRANSPORT_UDP)
        out = json_with(out, "datagrams", json_count(direction->datagrams));
    out = json_with(out, "read_bytes", json_count(direction->read));
    out = json_with(out, "tls", json_boolean(summary->uses_tls[sender]));
    return json_with(out, "idle_seconds", json_seconds(summary_idle(summary, sender)));
}

static json_t *describe(const struct summary *summary)
{
    static const char *const keys[NAME_COUNT] = {"listener", "upstream", "server_address", "server",
                                                 "sni"};
    json_t *out = json_with(json_object(), "id", json_count(summary->id));
    out = json_with(out, "transport", json_text(transport_word(summary->transport)));
    for (enum summary_name name = 0; name < NAME_COUNT; name++)
        out = json_with(out, keys[name], json_text(summary_name(summary, name)));
    out = json_with(out, "client_address", describe_endpoint(&summary->client));
    out = json_with(out, "listener_address", describe_endpoint(&summary->local));
    out = json_with(out, "source_address", describe_endpoint(&summary->source));
    out = json_with(out, "started", describe_time(summary->accepted_at));
    out =
        json_with(out, "duration_seconds", json_seconds(summary->taken_at - summary->accepted_at));
    out =
        json_with(out, "connect_seconds",
                  summary->has_connected ? json_seconds(summary->connect_microseconds * MICROSECOND)
                                         : json_null());
    out = json_with(out, "from_client", describe_direction(summary, SIDE_CLIENT));
    out = json_with(out, "from_server", describe_direction(summary, SIDE_SERVER));
    if (summary->reason == CLOSE_NONE)
        return json_with(out, "reason", json_null());
    out = json_with(out, "reason", json_text(close_reason_word(summary->reason)));
    out = json_with(out, "ended", describe_time(summary->taken_at));
    return json_with(out, "ago_seconds", json_seconds(clock_now() - summary->taken_at));
}

// `recent`

struct query {
    struct summary *summaries;
    size_t count;
    struct filter filter;
    enum close_reason reason; // CLOSE_NONE for any
};

static bool matches_any(const struct query *query, const struct filter *filter)
{
    for (size_t i = 0; i < query->count; i++)
        if (filter_matches_summary(filter, &query->summaries[i]))
            return true;
    return false;
}

// A name that the conf or DNS no longer has is still good if an ended connection has it.
static int read_filter(const struct proxy *proxy, json_t *arguments, struct query *query,
                       struct failure *failure)
{
    static const char *const keys[] = {"listener", "upstream", "server"};
    json_t *given = json_object_get(arguments, "filter");
    json_t *rest = json_deep_copy(arguments);
    if (!rest)
        return failure_out_of_memory(failure);
    const char *known[ARRAY_LENGTH(keys)] = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        struct filter probe = {0};
        const char **names[] = {&probe.listener, &probe.upstream, &probe.server};
        known[i] = *names[i] = json_string_value(json_object_get(given, keys[i]));
        if (known[i] && matches_any(query, &probe))
            json_object_del(json_object_get(rest, "filter"), keys[i]);
    }
    int result = control_read_filter(proxy, rest, &query->filter, failure);
    json_decref(rest);
    query->filter.listener = known[0];
    query->filter.upstream = known[1];
    query->filter.server = known[2];
    return result;
}

static int read_reason(json_t *value, enum close_reason *reason, struct failure *failure)
{
    *reason = CLOSE_NONE;
    const char *word = json_string_value(value);
    for (enum close_reason each = 0; word && each < CLOSE_REASON_COUNT; each++)
        if (strcmp(word, close_reason_word(each)) == 0)
            *reason = each;
    if (!value || *reason != CLOSE_NONE)
        return 0;
    AUTO_TEXT struct text words = {0};
    for (enum close_reason each = 0; each < CLOSE_REASON_COUNT; each++)
        text_printf(&words, "%s%s", each ? ", " : "", close_reason_word(each));
    return failure_set(failure, -EINVAL, "\"%.20s\" is not a close reason: %s", word ? word : "",
                       text_string(&words));
}

void control_list_recent(struct proxy *proxy, json_t *arguments, struct text *out)
{
    struct query query = {0};
    AUTO_FREE struct summary *summaries = recent_list_copy(proxy->recent, &query.count);
    query.summaries = summaries;
    struct failure failure;
    if (!summaries)
        failure_out_of_memory(&failure);
    if (!summaries || read_filter(proxy, arguments, &query, &failure) < 0 ||
        read_reason(json_object_get(arguments, "reason"), &query.reason, &failure) < 0) {
        add_error(out, &failure);
        return;
    }
    text_add(out, "{\"connections\":[");
    const char *separator = "";
    for (size_t i = 0; i < query.count; i++) {
        const struct summary *summary = &summaries[i];
        if ((query.reason != CLOSE_NONE && query.reason != summary->reason) ||
            !filter_matches_summary(&query.filter, summary))
            continue;
        text_add(out, separator);
        text_add_json(out, json_with_diagnosis(describe(summary), &summary->diagnosis));
        separator = ",";
    }
    text_add(out, "]}");
}

json_t *recent_describe_failures(struct proxy *proxy, size_t limit)
{
    size_t count;
    AUTO_FREE struct summary *summaries = recent_list_copy(proxy->recent, &count);
    json_t *out = summaries ? json_array() : NULL;
    for (size_t i = 0; out && i < count && json_array_size(out) < limit; i++) {
        const struct summary *summary = &summaries[i];
        if (ending_is_bad(summary->reason, summary->transport == TRANSPORT_UDP))
            out = json_appended(out, json_with_diagnosis(describe(summary), &summary->diagnosis));
    }
    return out;
}

// `show`

struct subject {
    struct summary summary;
    const char *state;
    struct tail_store *store;
    struct tail tail;
    bool has_tail;
};

static void take_open(struct connection *connection, void *argument)
{
    struct subject *subject = argument;
    summary_take(&subject->summary, connection, CLOSE_NONE);
    subject->state = connection_state_word(connection->state);
}

// The open ones come first, since one may end during the search.
static int find(struct proxy *proxy, uint64_t id, struct subject *subject, struct failure *failure)
{
    if (connection_scan_apply(proxy, &(struct filter){.id = id}, take_open, subject))
        return 0;
    size_t count;
    AUTO_FREE struct summary *summaries = recent_list_copy(proxy->recent, &count);
    if (!summaries)
        return failure_out_of_memory(failure);
    for (size_t i = 0; i < count; i++) {
        if (summaries[i].id == id) {
            subject->summary = summaries[i];
            subject->state = "ended";
            return 0;
        }
    }
    uint64_t last = proxy->last_connection_id;
    if (id > last)
        return failure_set(failure, -ENOENT,
                           "there is no connection %" PRIu64 " yet: the last id is %" PRIu64
                           ", and a restart begins again at 1",
                           id, last);
    return failure_set(failure, -ENOENT,
                       "connection %" PRIu64 " is neither open nor recent: spliced keeps the last "
                       "%d that ended badly and the last %d others, and no one-way datagrams; try "
                       "the access log, or give show a capture",
                       id, RECENT_COUNT, RECENT_COUNT);
}

static void copy_tail(struct worker *worker, void *argument)
{
    struct subject *subject = argument;
    if (!subject->has_tail)
        subject->has_tail =
            tail_store_copy(subject->store, worker->index, subject->summary.id, subject->tail);
}

static json_t *with_conversation(json_t *out, struct proxy *proxy, struct subject *subject)
{
    const struct summary *summary = &subject->summary;
    const char *name = summary_name(summary, NAME_LISTENER);
    struct registry_entry *entry = name ? registry_find(&proxy->listeners, name) : NULL;
    subject->store = entry ? CONTAINER_OF(entry, struct listener, entry)->tails : NULL;
    out = json_with(out, "mirror_recent", json_boolean(subject->store != NULL));
    if (!subject->store)
        return json_with(out, "conversation", json_array());
    size_t size = (size_t)subject->store->size;
    AUTO_FREE char *rings = malloc(tail_memory(size));
    if (!rings)
        return json_with(out, "conversation", NULL);
    struct tail_state state;
    subject->tail = (struct tail){&state, rings, size};
    proxy_call_workers(proxy, copy_tail, subject);
    if (!subject->has_tail)
        return json_with(out, "conversation", json_array());
    uint64_t totals[] = {summary->directions[SIDE_CLIENT].read,
                         summary->directions[SIDE_SERVER].read};
    return tail_describe(out, subject->tail, summary->accepted_at, totals);
}

void control_show(struct proxy *proxy, json_t *arguments, struct text *out)
{
    json_int_t id = json_integer_value(json_object_get(arguments, "id"));
    struct subject subject = {0};
    struct failure failure;
    int result = id > 0 ? find(proxy, (uint64_t)id, &subject, &failure)
                        : failure_set(&failure, -EINVAL, "show needs an \"id\", a number from 1");
    if (result < 0) {
        add_error(out, &failure);
        return;
    }
    json_t *reply = json_with(describe(&subject.summary), "state", json_text(subject.state));
    reply = json_with_explained_diagnosis(reply, &subject.summary.diagnosis);
    text_add_json(out, with_conversation(reply, proxy, &subject));
}
