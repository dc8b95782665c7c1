#include "load.h"

#include <arpa/inet.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "stream.h"

static _Noreturn void usage(void)
{
    fputs("usage: load server [--port N] [--request BYTES] [--response BYTES]\n"
          "                   [--second-response BYTES] [--server-closes 0|1]\n"
          "       load client --port N [--request BYTES] [--response BYTES] [--connections N]\n"
          "                   [--depth N] [--warm-up S] [--seconds S] [--timeout S]\n"
          "                   [--tls 0|1] [--reconnect 0|1] [--interval S] [--second 0|1]\n"
          "                   [--server-closes 0|1]\n"
          "       load paced --port N --listener FD --interval S [the client's options]\n"
          "       load short --port N --first-source IP --interval S [the client's options]\n"
          "       load queries --port N --listener FD [--loss-timeout S] [the client's options]\n"
          "       load one-way --port N --listener FD (--interval S | --window N) [--burst N]\n"
          "                    [--offload 0|1] [--loss-timeout S] [the client's options]\n"
          "Both ends use 127.0.0.1 or --host IP, and must be given the same sizes.\n",
          stderr);
    exit(2);
}

static double number(const char *name, double min, double max)
{
    char *end;
    double value = strtod(optarg, &end);
    if (end == optarg || *end || !(value >= min && value <= max))
        errx(2, "--%s takes a number from %g to %g, not %s", name, min, max, optarg);
    return value;
}

static nanoseconds duration(const char *name, double min)
{
    return (nanoseconds)(number(name, min, to_seconds(DAY)) * (double)SECOND);
}

static struct in_addr host(const char *name)
{
    struct in_addr address;
    if (inet_pton(AF_INET, optarg, &address) != 1)
        errx(2, "--%s takes an IPv4 address, not %s", name, optarg);
    return address;
}

static struct plan read_options(int count, char **words)
{
    static const struct option options[] = {
        {"port", required_argument, NULL, 'p'},
        {"request", required_argument, NULL, 'q'},
        {"response", required_argument, NULL, 'r'},
        {"connections", required_argument, NULL, 'c'},
        {"depth", required_argument, NULL, 'd'},
        {"warm-up", required_argument, NULL, 'w'},
        {"seconds", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 't'},
        {"tls", required_argument, NULL, 'l'},
        {"reconnect", required_argument, NULL, 'n'},
        {"server-closes", required_argument, NULL, 'C'},
        {"host", required_argument, NULL, 'h'},
        {"first-source", required_argument, NULL, 'o'},
        {"interval", required_argument, NULL, 'i'},
        {"listener", required_argument, NULL, 'f'},
        {"second", required_argument, NULL, 'e'},
        {"second-response", required_argument, NULL, 'R'},
        {"window", required_argument, NULL, 'W'},
        {"burst", required_argument, NULL, 'b'},
        {"offload", required_argument, NULL, 'g'},
        {"loss-timeout", required_argument, NULL, 'L'},
        {0},
    };
    struct plan plan = {
        .address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
        .listener = -1,
        .second_response = 64,
        .request = 64,
        .response = 64,
        .connections = 1,
        .depth = 1,
        .burst = 1,
        .duration = SECOND,
        .timeout = 10 * SECOND,
        .loss_timeout = 100 * MILLISECOND,
    };
    int index = 0;
    for (int option; (option = getopt_long(count, words, "", options, &index)) != -1;) {
        const char *name = options[index].name;
        if (option == 'p')
            plan.address.sin_port = htons((uint16_t)number(name, 0, UINT16_MAX));
        else if (option == 'h')
            plan.address.sin_addr = host(name);
        else if (option == 'o')
            plan.first_source = host(name);
        else if (option == 'i')
            plan.interval = duration(name, 0);
        else if (option == 'f')
            plan.listener = (int)number(name, 0, INT32_MAX);
        else if (option == 'e')
            plan.is_second = number(name, 0, 1) > 0;
        else if (option == 'R')
            plan.second_response = (uint64_t)number(name, 1, 1e12);
        else if (option == 'q')
            plan.request = (uint64_t)number(name, 1, 1e12);
        else if (option == 'r')
            plan.response = (uint64_t)number(name, 0, 1e12);
        else if (option == 'c')
            plan.connections = (size_t)number(name, 1, UINT16_MAX);
        else if (option == 'd')
            plan.depth = (uint64_t)number(name, 1, MAX_DEPTH);
        else if (option == 'w')
            plan.warm_up = duration(name, 0);
        else if (option == 's')
            plan.duration = duration(name, 0);
        else if (option == 't')
            plan.timeout = duration(name, 0.001);
        else if (option == 'l')
            plan.uses_tls = number(name, 0, 1) > 0;
        else if (option == 'n')
            plan.reconnects = number(name, 0, 1) > 0;
        else if (option == 'C')
            plan.server_closes = number(name, 0, 1) > 0;
        else if (option == 'L')
            plan.loss_timeout = duration(name, 0.001);
        else if (option == 'W')
            plan.window = (size_t)number(name, 0, 1e6);
        else if (option == 'b')
            plan.burst = (size_t)number(name, 1, 64);
        else if (option == 'g')
            plan.offloads = number(name, 0, 1) > 0;
        else
            usage();
    }
    plan.reconnects |= plan.server_closes;
    if (plan.reconnects && plan.depth > 1)
        errx(2, "--reconnect needs a depth of 1");
    return plan;
}

int main(int count, char **words)
{
    struct plan plan = read_options(count, words);
    const char *role = optind == count - 1 ? words[optind] : "";
    pattern_init();
    bool is_one_way = strcmp(role, "one-way") == 0 && plan.listener >= 0;
    if (is_one_way)
        plan.response = 0;
    else if (plan.response == 0)
        usage();
    if (strcmp(role, "server") == 0)
        server_run(&plan);
    bool is_paced = strcmp(role, "paced") == 0 && plan.listener >= 0 && plan.interval > 0;
    bool is_short = strcmp(role, "short") == 0 && plan.first_source.s_addr && plan.interval > 0;
    bool is_queries = strcmp(role, "queries") == 0 && plan.listener >= 0;
    bool is_known = is_paced || is_short || is_queries || is_one_way || strcmp(role, "client") == 0;
    if (!is_known || plan.address.sin_port == 0)
        usage();
    if (plan.uses_tls)
        tls_init(!plan.reconnects);
    if (is_paced)
        paced_run(&plan);
    else if (is_short)
        short_run(&plan);
    else if (is_queries)
        queries_run(&plan);
    else if (is_one_way)
        one_way_run(&plan);
    else
        client_run(&plan);
    return 0;
}
