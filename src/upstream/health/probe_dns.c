// `check dns`: one query over UDP, which passes on NOERROR.
#include "upstream/health/probe_udp.h"

#include <sys/random.h>

#include "spliced/base/units.h"
#include "spliced/wire/dns_message.h"

static void finish_answered(struct probe *probe, int rcode)
{
    enum probe_result result = rcode == DNS_NOERROR ? PROBE_PASSED : PROBE_WRONG_ANSWER;
    if (dns_rcode_name(rcode))
        probe_finish(probe, result, "answered %s", dns_rcode_name(rcode));
    else
        probe_finish(probe, result, "answered with rcode %d", rcode);
}

static void run(struct probe *probe)
{
    // The conf has checked the name.
    struct dns_query_message query;
    dns_message_make_query(&query, probe->udp.query_id, probe->conf->domain,
                           probe->conf->record_type);
    if (probe->step == 0) {
        if (probe_udp_send(probe, (struct bytes){(char *)query.data, query.length}) != STEP_DONE)
            return;
        probe->step++;
    }
    while (probe_udp_receive(probe) == STEP_DONE) {
        int rcode = dns_message_rcode(&query, probe_reply(probe));
        if (rcode >= 0) {
            finish_answered(probe, rcode);
            return;
        }
        probe->udp.ignored++;
    }
}

static void start(struct probe *probe)
{
    if (getrandom(&probe->udp.query_id, sizeof(probe->udp.query_id), GRND_NONBLOCK) < 0)
        probe->udp.query_id = (uint16_t)probe->started_at;
    probe_udp_start(probe, run);
}

static void time_out(struct probe *probe)
{
    probe_finish(probe, PROBE_FAILED, "no answer in %s%s", duration_text(probe->conf->timeout).text,
                 probe->udp.ignored ? "; what the server sent does not match the query" : "");
}

const struct probe_ops dns_probe_ops = {start, time_out};
