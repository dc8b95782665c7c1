#include "daemon/page/history.h"

#include <math.h>
#include <string.h>

#include "spliced/base/units.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/recent/summary.h"
#include "spliced/wire/state/codec.h"

static const char *const keys[SERIES_COUNT] = {"connections", "accepted", "client_bytes",
                                               "server_bytes", "errors"};

static void append(struct history *history, const struct history_sample *sample)
{
    if (history->count == ARRAY_LENGTH(history->samples))
        memmove(history->samples, history->samples + 1, --history->count * sizeof(*sample));
    history->samples[history->count++] = *sample;
}

void history_sample(struct history *history, struct proxy *proxy)
{
    connection_scan_count_kernel_bytes(proxy);
    struct history_sample sample = {.taken_at = clock_now()};
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
        struct listener_totals totals = listener_totals(listener);
        sample.values[SERIES_CONNECTIONS] += totals.open;
        sample.values[SERIES_ACCEPTED] += totals.accepted;
        for (size_t path = 0; path < PATH_COUNT; path++) {
            sample.values[SERIES_CLIENT_BYTES] += totals.bytes[SIDE_CLIENT][path];
            sample.values[SERIES_SERVER_BYTES] += totals.bytes[SIDE_SERVER][path];
        }
        for (enum close_reason reason = 0; reason < CLOSE_REASON_COUNT; reason++)
            if (ending_is_bad(reason, listener->serves_udp))
                sample.values[SERIES_ERRORS] += totals.closed[reason];
    }
    append(history, &sample);
}

static nanoseconds age(const struct history *history)
{
    return history->count ? clock_now() - history->samples[history->count - 1].taken_at : 0;
}

nanoseconds history_time_left(const struct history *history)
{
    return history->count ? MIN(HISTORY_STEP - age(history), HISTORY_STEP) : 0;
}

static json_t *describe_point(const struct history_sample *before,
                              const struct history_sample *after, enum history_series series)
{
    uint64_t value = after->values[series];
    if (series == SERIES_CONNECTIONS)
        return json_count(value);
    // A sum falls when a listener is removed.
    uint64_t growth = value - MIN(before->values[series], value);
    double seconds = to_seconds(MAX(after->taken_at - before->taken_at, MILLISECOND));
    return json_real(round((double)growth / seconds * 100) / 100);
}

json_t *history_describe(const struct history *history)
{
    json_t *out = json_with(json_object(), "step_seconds", json_count(HISTORY_STEP / SECOND));
    out = json_with(out, "end", json_text(time_text(clock_wall() - age(history)).text));
    for (enum history_series series = 0; series < SERIES_COUNT; series++) {
        json_t *points = json_array();
        for (size_t i = 1; i < history->count; i++)
            points = json_appended(
                points, describe_point(&history->samples[i - 1], &history->samples[i], series));
        out = json_with(out, keys[series], points);
    }
    return out;
}

static void codec_sample(struct state_codec *codec, struct history_sample *sample)
{
    codec_begin(codec, "page_sample");
    codec_time(codec, "taken_at", &sample->taken_at);
    for (enum history_series series = 0; series < SERIES_COUNT; series++)
        codec_count(codec, keys[series], &sample->values[series]);
    codec_end(codec);
}

void history_save(struct history *history, struct state_codec *codec)
{
    for (size_t i = 0; i < history->count; i++)
        codec_sample(codec, &history->samples[i]);
}

// A bad sample is no reason to fail an upgrade.
void history_load(struct history *history, struct state *state)
{
    for (size_t i = 0; i < state->record_count; i++) {
        struct state_codec codec = {.record = &state->records[i]};
        if (!state_record_is(codec.record, "page_sample"))
            continue;
        struct history_sample sample = {0};
        codec_sample(&codec, &sample);
        if (!codec.bad_key)
            append(history, &sample);
    }
}
