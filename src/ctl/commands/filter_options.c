#include "ctl/commands/filter_options.h"

#include "ctl/client.h"
#include "ctl/ui/field.h"
#include "spliced/base/address.h"
#include "spliced/wire/server_name.h"

const struct command_option filter_options[] = {
    {"id", "N", "the connection with this id", 0},
    {"listener", "NAME", "accepted by this listener", 0},
    {"upstream", "NAME", "sent to this upstream", 0},
    {"server", "NAME", "sent to this server, by name or address", 0},
    {"client", "CIDR|IP:PORT", "from this address or network", 0},
    {"transport", "tcp|udp|unix", "whose client uses this transport", 0},
    {"sni", "PATTERN", "with this TLS server name; *.NAME matches subdomains", 0},
    {"idle", "DURATION", "idle for at least this long", 0},
    {"source-port", "N", "with this source port towards the server", 0},
    {"all", NULL, "every connection; not with other filters", 0},
    {0},
};

// Tables show a UDP client as udp:IP:PORT, so --client takes that too.
static void split_client(const char **client, const char **transport)
{
    static const char prefix[] = "udp:";
    bool may_be_udp = !*transport || strcmp(*transport, "udp") == 0;
    if (*client && may_be_udp && strncmp(*client, prefix, strlen(prefix)) == 0) {
        *client += strlen(prefix);
        *transport = "udp";
    }
}

static int check_transport(const struct invocation *invocation, const char *word)
{
    enum transport transport;
    if (!word || transport_parse(word, &transport))
        return 0;
    return usage_error(invocation, "--transport takes tcp, udp or unix, not '%s'", word);
}

static int check_client(const struct invocation *invocation, const char *word)
{
    struct cidr network;
    struct address_spec spec;
    struct failure ignored;
    if (!word || cidr_parse(word, &network) == 0 ||
        (address_spec_parse(word, NULL, &spec, &ignored) == 0 && spec.kind == ADDRESS_IP &&
         !spec.is_udp))
        return 0;
    return usage_error(invocation, "--client takes an IP, a network or IP:PORT, not '%s'", word);
}

static int check_sni(const struct invocation *invocation)
{
    const char *word = invocation_option(invocation, "sni");
    struct server_name_text pattern;
    if (!word || server_name_pattern_parse(word, &pattern) == 0)
        return 0;
    return usage_error(invocation, "--sni takes a host name in ASCII or *.NAME, not '%s'", word);
}

int filter_options_request(const struct invocation *invocation, json_t **request)
{
    static const char *const words[] = {"listener", "upstream", "server", "sni", "idle"};
    const char *client = invocation_option(invocation, "client");
    const char *transport = invocation_option(invocation, "transport");
    split_client(&client, &transport);
    uint64_t id = 0;
    uint64_t source_port = 0;
    nanoseconds idle;
    if (invocation_number(invocation, "id", INT64_MAX, &id) ||
        invocation_number(invocation, "source-port", UINT16_MAX, &source_port) ||
        invocation_duration(invocation, "idle", 0, &idle) ||
        check_transport(invocation, transport) || check_client(invocation, client) ||
        check_sni(invocation))
        return EXIT_USAGE;

    AUTO_JSON json_t *filter = json_object();
    if (id)
        filter = json_with(filter, "id", json_count(id));
    if (source_port)
        filter = json_with(filter, "source_port", json_count(source_port));
    if (client)
        filter = json_with(filter, "client", json_text(client));
    if (transport)
        filter = json_with(filter, "transport", json_text(transport));
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        const char *word = invocation_option(invocation, words[i]);
        if (word)
            filter = json_with(filter, words[i], json_text(word));
    }
    if (json_object_size(filter) && invocation_option(invocation, "all"))
        return usage_error(invocation, "give either --all or a filter");
    *request = json_with(client_request(invocation->command->name), "filter", json_incref(filter));
    return *request ? 0 : output_out_of_memory();
}
