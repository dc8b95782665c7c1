// A diagnosis as JSON and in an upgrade's state. verdict.c judges it.
#include "spliced/wire/diagnosis.h"

static json_t *describe_response(const struct response_facts *response)
{
    nanoseconds count = (nanoseconds)response->count;
    json_t *out = json_with(json_object(), "count", json_count(response->count));
    out =
        json_with(out, "mean_seconds", count ? json_seconds(response->total / count) : json_null());
    out = json_with(out, "max_seconds", count ? json_seconds(response->max) : json_null());
    return json_with(out, "awaited_seconds",
                     response->awaited ? json_seconds(response->awaited) : json_null());
}

static json_t *describe_held(const struct diagnosis *diagnosis)
{
    json_t *out = json_object();
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        out = json_with(out, side_word(side),
                        json_seconds(diagnosis_held_by_reader(diagnosis, side)));
    return json_with(out, "proxy", json_seconds(diagnosis->held_by_proxy));
}

static json_t *describe_leg(const struct leg_facts *leg)
{
    if (!leg->is_known)
        return json_null();
    json_t *out =
        json_with(json_object(), "rtt_seconds", json_seconds(leg->rtt_microseconds * MICROSECOND));
    out = json_with(out, "min_rtt_seconds", json_seconds(leg->min_rtt_microseconds * MICROSECOND));
    out = json_with(out, "sent_packets", json_count(leg->sent));
    out = json_with(out, "retransmissions", json_count(leg->retransmitted));
    out = json_with(out, "received_packets", json_count(leg->received));
    return json_with(out, "out_of_order", json_count(leg->out_of_order));
}

json_t *json_with_diagnosis(json_t *object, const struct diagnosis *diagnosis)
{
    const char *party = waits_for_word(diagnosis_verdict(diagnosis));
    object = json_with(object, "waits_for", json_text(party));
    object = json_with(object, "response", describe_response(&diagnosis->response));
    object = json_with(object, "held_seconds", describe_held(diagnosis));
    object = json_with(object, "client_network", describe_leg(&diagnosis->legs[SIDE_CLIENT]));
    return json_with(object, "server_network", describe_leg(&diagnosis->legs[SIDE_SERVER]));
}

json_t *json_with_explained_diagnosis(json_t *object, const struct diagnosis *diagnosis)
{
    AUTO_TEXT struct text verdict = {0};
    diagnosis_explain(diagnosis, &verdict);
    return json_with(json_with_diagnosis(object, diagnosis), "verdict",
                     verdict.failed ? NULL : json_text(text_string(&verdict)));
}

// Bounded, so that sums of these cannot overflow.
static void codec_duration(struct state_codec *codec, const char *key, nanoseconds *duration)
{
    *duration = (nanoseconds)codec_number(codec, key, (uint64_t)*duration, INT64_MAX / 16);
}

static void codec_leg(struct state_codec *codec, struct leg_facts *leg)
{
    leg->is_known = codec_flag(codec, "measured", leg->is_known);
    codec_unsigned(codec, "rtt_microseconds", &leg->rtt_microseconds);
    codec_unsigned(codec, "min_rtt_microseconds", &leg->min_rtt_microseconds);
    codec_unsigned(codec, "sent", &leg->sent);
    codec_unsigned(codec, "retransmitted", &leg->retransmitted);
    codec_unsigned(codec, "received", &leg->received);
    codec_unsigned(codec, "out_of_order", &leg->out_of_order);
    codec_duration(codec, "sending", &leg->sending);
    codec_duration(codec, "window_full", &leg->window_full);
}

void diagnosis_codec(struct state_codec *codec, struct diagnosis *diagnosis)
{
    struct response_facts *response = &diagnosis->response;
    codec->group = "timing";
    codec_duration(codec, "age", &diagnosis->age);
    codec_duration(codec, "idle", &diagnosis->idle);
    codec_duration(codec, "connecting", &diagnosis->connecting);
    codec_duration(codec, "held_by_proxy", &diagnosis->held_by_proxy);
    response->count = codec_number(codec, "responses", response->count, INT64_MAX);
    codec_duration(codec, "response_total", &response->total);
    codec_duration(codec, "response_max", &response->max);
    codec_duration(codec, "awaited", &response->awaited);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        codec->group = side == SIDE_CLIENT ? "client_leg" : "server_leg";
        codec_duration(codec, "blocked", &diagnosis->blocked[side]);
        codec_leg(codec, &diagnosis->legs[side]);
    }
    codec->group = NULL;
}
