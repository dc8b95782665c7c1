// `splicectl replay` reads the capture twice. The first pass finds the flows that cannot be
// replayed. In the second pass, script.c turns the capture into steps, such as "connect", "send"
// and "expect an answer", and player.c performs them. session.c holds each flow's socket and
// compares its answers with the recorded ones. report.c prints the results.
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <signal.h>
#include <sys/resource.h>

#include "ctl/capture/commands.h"
#include "ctl/replay/player.h"
#include "ctl/replay/report.h"
#include "ctl/ui/output.h"

#define DEFAULT_TIMEOUT (2 * SECOND)
#define MAX_DEFECTS_SHOWN 10
#define MIN_SPEED 0.001
#define MAX_SPEED 1e6

struct precheck {
    struct reader *reader;
    uint64_t only; // with an id, ALL_FLOWS until that connection has come
    uint64_t id;   // or 0
    bool compares, is_forced, is_over;
    uint64_t flows, defective;
};

static const char *defect_of(const struct flow *flow, bool compares)
{
    const struct flow_stream *client = &flow->streams[SIDE_CLIENT];
    const struct flow_stream *server = &flow->streams[SIDE_SERVER];
    if (client->gaps > 0 || server->gaps > 0)
        return "has a gap";
    if (client->may_lack_end || server->may_lack_end)
        return "may have lost its end with an IP fragment";
    if (client->lacks_start || server->lacks_start)
        return "has no start";
    if (client->is_left_out || flow_is_cut(flow, SIDE_CLIENT))
        return "lacks client bytes that the mirror's direction= or first= left out";
    if (compares && (server->is_left_out || flow_is_cut(flow, SIDE_SERVER)))
        return "lacks answers that the mirror's direction= or first= left out";
    return flow->ending == FLOW_FORGOTTEN ? "could not be followed to its end" : NULL;
}

static void inspect(void *context, const struct flow_event *event)
{
    struct precheck *precheck = context;
    const struct flow *flow = event->flow;
    if (precheck->only == ALL_FLOWS && !flow->is_udp && flow_has_id(flow, precheck->id))
        precheck->only = flow->number;
    if (event->kind != FLOW_END || flow->is_udp || precheck->is_over ||
        ((precheck->only != ALL_FLOWS || precheck->id) && flow->number != precheck->only))
        return;
    precheck->flows++;
    precheck->is_over = precheck->only != ALL_FLOWS;
    const char *defect = defect_of(flow, precheck->compares);
    if (defect && precheck->defective++ < MAX_DEFECTS_SHOWN)
        reader_log(precheck->reader, "%sflow %" PRIu64 " %s",
                   precheck->is_forced ? "warning: " : "", flow->number, defect);
}

// Returns how much of the file may be replayed, or prints why not and returns 0.
static uint64_t scan_capture(const struct invocation *invocation, struct precheck *precheck)
{
    AUTO_READER struct reader *reader = precheck->reader =
        reader_open_all(invocation->words, invocation->word_count, inspect, precheck);
    if (!reader)
        return 0;
    if (!reader->input.is_file) {
        reader_log(reader, "replay reads a capture twice, so save it to a file first");
        return 0;
    }
    int result = 1;
    while (result > 0 && !precheck->is_over)
        result = reader_step(reader);
    if (result > 0)
        result = reader_stop(reader);
    if (result < 0)
        return 0;
    if (precheck->only == ALL_FLOWS && reader->udp_tracker.flow_count > 0)
        reader_log(reader, "warning: UDP flows skipped, as replay sends only TCP: %" PRIu64,
                   reader->udp_tracker.flow_count);
    if (precheck->flows == 0 && precheck->id)
        report_no_id(reader, precheck->id);
    else if (precheck->flows == 0 && precheck->only == ALL_FLOWS)
        reader_log(reader, "it has no TCP flows");
    else if (precheck->flows == 0)
        report_no_flow(reader, false, precheck->only);
    else if (precheck->defective > 0 && !precheck->is_forced)
        reader_log(
            reader,
            "nothing was sent, as %" PRIu64 " of %" PRIu64
            " flows are not whole; choose one with --flow, or send what there is with --force",
            precheck->defective, precheck->flows);
    else
        return reader->offset;
    return 0;
}

static int look_up(const struct address_spec *spec, struct player *player)
{
    struct addrinfo *found;
    int error =
        getaddrinfo(spec->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error != 0) {
        struct failure failure;
        failure_set(&failure, -EHOSTUNREACH, "cannot look up %s: %s", spec->host,
                    gai_strerror(error));
        return output_error(failure.message);
    }
    for (struct addrinfo *at = found; at && player->address_count < PLAYER_ADDRESSES;
         at = at->ai_next) {
        struct address *address = &player->addresses[player->address_count++];
        memcpy(&address->any, at->ai_addr, address->length = at->ai_addrlen);
        address_set_port(address, spec->port);
    }
    freeaddrinfo(found);
    return 0;
}

static int read_server(const struct invocation *invocation, struct player *player)
{
    const char *word = invocation_option(invocation, "to");
    struct address_spec spec;
    struct failure failure;
    if (address_spec_parse(word, NULL, &spec, &failure) < 0)
        return usage_error(invocation, "--to cannot be '%s': %s", word, failure.message);
    if (spec.kind == ADDRESS_NAME)
        return look_up(&spec, player);
    if (spec.kind != ADDRESS_IP && spec.kind != ADDRESS_UNIX)
        return usage_error(invocation, "--to takes HOST:PORT or unix:PATH, not '%s'", word);
    player->addresses[player->address_count++] = spec.address;
    return 0;
}

static int read_speed(const struct invocation *invocation, double *speed)
{
    const char *word = invocation_option(invocation, "speed");
    *speed = word ? 0 : 1;
    if (!word || strcmp(word, "max") == 0)
        return 0;
    char *end;
    *speed = strtod(word, &end);
    if (*end == '\0' && *speed >= MIN_SPEED && *speed <= MAX_SPEED)
        return 0;
    return usage_error(invocation, "--speed takes max or a factor from %g to %.0f, not '%s'",
                       MIN_SPEED, MAX_SPEED, word);
}

static int read_arguments(const struct invocation *invocation, struct player *player,
                          struct precheck *precheck)
{
    if (invocation->word_count == 0 || !invocation_option(invocation, "to"))
        return usage_error(invocation, "replay needs a capture file and --to");
    bool is_udp;
    if (invocation_flow(invocation, &is_udp, &precheck->only, &precheck->id) != 0 ||
        read_speed(invocation, &player->speed) != 0 ||
        invocation_duration(invocation, "wait", MILLISECOND, &player->timeout) != 0)
        return EXIT_USAGE;
    if (is_udp)
        return usage_error(invocation, "replay sends only TCP, so --flow cannot be a UDP flow");
    return read_server(invocation, player);
}

// Returns 0 at the end of the script, or prints why it stopped and returns a negative errno.
static int play(struct script *script, struct player *player, struct report *report)
{
    player->file_fd = script->reader->input.fd;
    progress_start(&player->progress, script->reader->input.size);
    struct failure failure;
    struct step step;
    int result = 0;
    int status = EXIT_SUCCESS;
    while (result == 0 && status == EXIT_SUCCESS && script_next(script, &step)) {
        result = player_take(player, &step, &failure);
        if (result < 0 || step.kind < STEP_CLOSE)
            continue;
        if (report_mentions(report, step.session))
            progress_clear(&player->progress);
        status = report_flow(report, step.session);
        session_free(step.session);
    }
    progress_clear(&player->progress);
    if (result < 0)
        output_error(failure.message);
    return status != EXIT_SUCCESS || script->has_failed ? -EIO : result;
}

static void prepare_process(void)
{
    // sendfile has no flag against SIGPIPE.
    signal(SIGPIPE, SIG_IGN);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
}

static int run(const struct invocation *invocation)
{
    bool compares = invocation_option(invocation, "compare") != NULL;
    struct player player = {.timeout = DEFAULT_TIMEOUT, .compares = compares};
    struct precheck precheck = {.only = ALL_FLOWS,
                                .compares = compares,
                                .is_forced = invocation_option(invocation, "force") != NULL};
    int status = read_arguments(invocation, &player, &precheck);
    if (status != 0)
        return status;
    uint64_t length = scan_capture(invocation, &precheck);
    if (length == 0)
        return EXIT_FAILURE;
    prepare_process();
    struct report report = {.wants_json = invocation->wants_json, .compares = compares};
    struct script script;
    bool is_complete = script_open(&script, invocation->words, invocation->word_count,
                                   precheck.only, length) == 0 &&
                       play(&script, &player, &report) == 0;
    script_close(&script);
    return report_totals(&report, is_complete);
}

const struct command replay_command = {
    .name = "replay",
    .arguments = "FILE... --to ADDR [--flow N|--id N] [--speed X|max] [--compare] [--force]",
    .summary = "replay a capture's client traffic against a server",
    .description = "Sends what the clients in a capture sent, in the same order and with the same\n"
                   "timing. Each send waits for the answers that came before it. This repeats\n"
                   "side effects, and cannot get past TLS or a log-in with a challenge.\n"
                   "UDP flows are skipped.",
    .options =
        (const struct command_option[]){
            {"to", "ADDR", "the server: HOST:PORT or unix:PATH", 0},
            {"flow", "N", "only this flow, as 'splicectl flows' numbers them", 0},
            {"id", "N", "only the connection with this id", 0},
            {"speed", "X", "2 is twice as fast; max never pauses (1)", 0},
            {"wait", "DURATION", "how much later than recorded an answer may be (2s)", 0},
            {"compare", NULL, "show where answers differ, and exit 1 if any does", 0},
            {"force", NULL, "also replay flows with a gap or no start", 0},
            {0},
        },
    .max_words = SIZE_MAX,
    .run = run,
};
