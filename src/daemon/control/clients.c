#include "daemon/control/clients.h"

#include "spliced/proxy/observe/client_totals.h"

#define MAX_LISTED 2000

static json_t *describe_client(const struct client_total *total)
{
    json_t *out = json_object();
    out = json_with(out, "address", json_text(endpoint_ip_text(&total->client).text));
    out = json_with(out, "connections", json_count(total->open));
    out = json_with(out, "accepted", json_count(total->open + total->ended));
    out = json_with(out, "client_bytes", json_count(total->bytes[SIDE_CLIENT]));
    out = json_with(out, "server_bytes", json_count(total->bytes[SIDE_SERVER]));
    return json_with(out, "idle_seconds", json_seconds(total->idle));
}

void control_list_clients(struct proxy *proxy, json_t *arguments, struct text *out)
{
    struct filter filter;
    struct failure failure;
    if (control_read_filter(proxy, arguments, &filter, &failure) < 0) {
        text_add_json(out, json_with(json_object(), "error", json_text(failure.message)));
        return;
    }
    struct client_totals totals;
    out->failed |= client_totals_collect(proxy, &filter, &totals) < 0;
    size_t listed = MIN(totals.count, MAX_LISTED);
    text_add(out, "{\"clients\":[");
    for (size_t i = 0; i < listed; i++) {
        text_add(out, i ? "," : "");
        text_add_json(out, describe_client(&totals.clients[i]));
    }
    text_printf(out, "],\"omitted\":%zu,\"counts_ended\":%s}", totals.count - listed,
                totals.counts_ended ? "true" : "false");
    free(totals.clients);
}
