#include "ctl/requests/selection.h"

#include <strings.h>

#include "ctl/commands/filter_options.h"
#include "ctl/ui/field.h"

static int read_protocol(struct selection *selection, const struct invocation *invocation)
{
    const char *word = invocation_option(invocation, "protocol");
    selection->protocol = APP_UNKNOWN;
    for (enum app_protocol protocol = 0; word && protocol < APP_UNKNOWN; protocol++)
        if (strcmp(word, app_protocol_word(protocol)) == 0)
            selection->protocol = protocol;
    if (!word || selection->protocol != APP_UNKNOWN)
        return 0;
    return usage_error(invocation, "--protocol takes postgres, mysql, redis or http, not '%s'",
                       word);
}

static void read_client(struct selection *selection, const char *word)
{
    struct address_spec spec;
    struct failure ignored;
    selection->has_client = true;
    if (cidr_parse(word, &selection->client) == 0 ||
        address_spec_parse(word, NULL, &spec, &ignored) < 0)
        return;
    struct endpoint end = endpoint_of(&spec.address);
    memcpy(selection->client.ip, end.ip, sizeof(end.ip));
    selection->client.bits = 8 * sizeof(end.ip);
    selection->client_port = end.port;
}

static int read_file_filter(struct selection *selection, const struct invocation *invocation)
{
    static const char *const live_only[] = {"upstream",    "transport", "sni",   "idle",
                                            "source-port", "duration",  "buffer"};
    for (size_t i = 0; i < ARRAY_LENGTH(live_only); i++)
        if (invocation_option(invocation, live_only[i]))
            return usage_error(invocation,
                               "--%s is for live traffic; files take --id, --listener, --server "
                               "and --client",
                               live_only[i]);
    selection->listener = invocation_option(invocation, "listener");
    selection->server = invocation_option(invocation, "server");
    if (invocation_option(invocation, "client"))
        read_client(selection, invocation_option(invocation, "client"));
    return invocation_number(invocation, "id", INT64_MAX, &selection->id);
}

int selection_read(struct selection *selection, const struct invocation *invocation)
{
    *selection = (struct selection){
        .wants_only_errors = invocation_option(invocation, "errors") != NULL,
        .hides_literals = invocation_option(invocation, "redact") != NULL,
        .match = invocation_option(invocation, "match"),
    };
    AUTO_JSON json_t *request = NULL;
    int status = filter_options_request(invocation, &request);
    if (status != 0)
        return status;
    if (strcmp(field_string(json_object_get(request, "filter"), "transport"), "udp") == 0)
        return usage_error(invocation, "UDP is not decoded; 'splicectl tap' shows its datagrams");
    if (read_protocol(selection, invocation) ||
        invocation_duration(invocation, "slow", 0, &selection->slow))
        return EXIT_USAGE;
    return invocation->word_count > 0 ? read_file_filter(selection, invocation) : 0;
}

static bool is_named(const char *name, const char *wanted)
{
    return name && strcmp(name, wanted) == 0;
}

bool selection_has_flow(const struct selection *selection, const struct flow *flow,
                        const struct endpoint *ends)
{
    const struct endpoint *client = &ends[SIDE_CLIENT];
    if (selection->id && selection->id != (flow->has_id ? flow->id : flow->number))
        return false;
    if (selection->listener && !is_named(flow->listener, selection->listener))
        return false;
    if (selection->server && !is_named(flow->server, selection->server) &&
        !is_named(endpoint_text(&ends[SIDE_SERVER]).text, selection->server))
        return false;
    return !selection->has_client ||
           (cidr_contains(&selection->client, client) &&
            (!selection->client_port || selection->client_port == client->port));
}

// Not strcasestr, because the text may hold NULs.
static bool contains(const struct text *text, const char *wanted)
{
    size_t length = strlen(wanted);
    for (size_t at = 0; at + length <= text->length; at++)
        if (strncasecmp(text_string(text) + at, wanted, length) == 0)
            return true;
    return false;
}

// Hidden text is not searched: a match would give away the literal.
static bool matches(const struct selection *selection, const struct app_request *request)
{
    const char *wanted = selection->match;
    if (contains(&request->code, wanted))
        return true;
    if (selection->hides_literals)
        return contains(&request->shape, wanted);
    return contains(&request->text, wanted) || contains(&request->parameters, wanted) ||
           contains(&request->message, wanted);
}

bool selection_has_request(const struct selection *selection, const struct app_request *request,
                           nanoseconds duration)
{
    return (!selection->wants_only_errors || request->result == REQUEST_FAILED) &&
           (!selection->slow || duration >= selection->slow) &&
           (!selection->match || matches(selection, request));
}
