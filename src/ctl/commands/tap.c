// The daemon answers a tap request with a pipe, and splicectl copies that pipe to the output.
//
// A signal only asks the daemon to stop, by shutting down our side of the control connection. The
// daemon then writes what it has queued, closes the pipe and sends the totals.
#include "ctl/commands/tap.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "ctl/client.h"
#include "ctl/commands/filter_options.h"
#include "ctl/commands/tap_output.h"
#include "ctl/ui/field.h"
#include "spliced/base/units.h"

// After a signal, how long the output and the daemon get to finish.
#define STOP_TIMEOUT_SECONDS 5
#define CONSUMER_IDLE_MILLISECONDS 250

static volatile sig_atomic_t signalled_fd = -1, is_interrupted, should_abort;

struct session {
    const struct invocation *invocation;
    bool is_quiet;
    const struct tap_consumer *consumer;
    struct client client;
    struct tap_output output;
    int control_fd, stream_fd;
    uint64_t in_finishers; // connections that matched, but whose bytes a tap cannot see
};

static void on_signal(int number)
{
    int saved = errno;
    should_abort |= number == SIGALRM || (is_interrupted && number == SIGINT);
    is_interrupted = true;
    shutdown(signalled_fd, SHUT_WR);
    // The alarm repeats, in case a signal arrives just before a call that blocks.
    alarm(should_abort ? 1 : STOP_TIMEOUT_SECONDS);
    errno = saved;
}

static void catch_signals(int control_fd)
{
    signalled_fd = control_fd;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGALRM, &action, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

static uint64_t count_of(json_t *reply, const char *key)
{
    return (uint64_t)json_integer_value(field_get(reply, key));
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

// Prints to standard error, except for JSON when the capture does not use standard output.
static void print_status(const struct session *session, json_t *reply, const struct text *words)
{
    if (!session->invocation->wants_json || session->consumer) {
        output_error(text_string(words));
    } else if (session->output.path) {
        output_json(reply);
    } else {
        AUTO_TEXT struct text line = {0};
        text_add_json(&line, json_incref(reply));
        fprintf(stderr, "%s\n", text_string(&line));
    }
}

static void print_start(const struct session *session, json_t *reply)
{
    uint64_t matched = count_of(reply, "matched");
    AUTO_TEXT struct text words = {0};
    text_printf(&words, "tapping: %" PRIu64 " open connection%s", matched,
                matched == 1 ? " matches" : "s match");
    if (!invocation_option(session->invocation, "id"))
        text_add(&words, "; new ones that match will join");
    if (session->in_finishers)
        text_printf(&words,
                    "\n%" PRIu64 " stayed in a finisher at an upgrade, and cannot be seen until "
                    "the client reconnects",
                    session->in_finishers);
    if (!session->is_quiet)
        print_status(session, reply, &words);
}

static const char *reason_of(json_t *reply, int error)
{
    const char *ended = field_string(reply, "ended");
    if (error == -EPIPE)
        return "the output was closed";
    if (error < 0)
        return "the output failed";
    if (strcmp(ended, "shutdown") == 0)
        return "spliced has shut down";
    if (strcmp(ended, "upgrade") == 0)
        return "spliced is being upgraded";
    if (strcmp(ended, "duration") == 0)
        return "the duration has passed";
    return is_interrupted ? "interrupted" : ended;
}

static void print_end(const struct session *session, json_t *reply, int error)
{
    uint64_t connections = count_of(reply, "connections");
    uint64_t bytes = count_of(reply, "bytes");
    uint64_t lost = count_of(reply, "dropped_bytes");
    uint64_t lost_connections = count_of(reply, "dropped_connections");
    AUTO_TEXT struct text words = {0};
    text_printf(&words, "tap ended, %s: %" PRIu64 " byte%s of %" PRIu64 " connection%s, ",
                reason_of(reply, error), bytes, plural(bytes), connections, plural(connections));
    text_printf(&words, "%" PRIu64 " byte%s lost", lost, plural(lost));
    if (lost_connections)
        text_printf(&words, ", %" PRIu64 " connection%s left out", lost_connections,
                    plural(lost_connections));
    if (error < 0)
        text_add(&words, ", plus what the output did not accept");
    else if (lost && session->in_finishers)
        text_add(&words, "\nthe bytes of connections in a finisher count as lost; if others were "
                         "lost too, narrow the filter, or raise --buffer");
    else if (lost || lost_connections)
        text_add(&words, session->consumer
                             ? "\nto lose less, narrow the filter, or raise --buffer"
                             : "\nto lose less, narrow the filter, use --first, or raise --buffer");
    if (!session->is_quiet || (error == 0 && (lost || lost_connections)))
        print_status(session, reply, &words);
}

// Returns 0 at the stream's end, or a negative errno.
static int copy_stream(struct session *session)
{
    int result = tap_output_begin(&session->output);
    while (result >= 0) {
        // poll reports an output that has lost its reader, even while the tap has nothing to write.
        struct pollfd watched[] = {{.fd = session->stream_fd, .events = POLLIN},
                                   {.fd = session->output.fd}};
        int timeout = session->consumer ? CONSUMER_IDLE_MILLISECONDS : -1;
        if (poll(watched, ARRAY_LENGTH(watched), timeout) < 0 && errno != EINTR)
            return -errno;
        if (should_abort)
            return -ECANCELED;
        if (watched[1].revents)
            return -EPIPE;
        if (!watched[0].revents)
            result = tap_output_idle(&session->output);
        else if ((result = tap_output_pump(&session->output, session->stream_fd)) == 0)
            return tap_output_end(&session->output);
    }
    return result;
}

static int follow(struct session *session)
{
    int error = copy_stream(session);
    shutdown(session->control_fd, SHUT_WR);
    close_fd(&session->stream_fd);
    bool has_failed = error < 0 && error != -EPIPE;
    if (has_failed) {
        struct failure failure;
        failure_set(&failure, error, "cannot finish writing to %s: %s",
                    session->output.path ? session->output.path : "standard output",
                    error == -ECANCELED ? "gave up waiting" : error_text(error));
        output_error(failure.message);
    }
    if (should_abort)
        session->client.timeout = MIN(session->client.timeout, SECOND);
    AUTO_JSON json_t *reply = NULL;
    if (client_next_reply(&session->client, session->control_fd, &reply) < 0) {
        output_error(text_string(&session->client.error));
        return output_error("tap ended without the daemon's totals, so its loss is unknown");
    }
    print_end(session, reply, error);
    return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

// Returns 0, or prints an error and returns an exit status.
static int make_request(const struct invocation *invocation, json_t **request,
                        struct tap_options *options)
{
    static const struct command_option passed[] = {TAP_SHARED_OPTIONS, {.name = "format"}};
    int status = filter_options_request(invocation, request);
    if (status != 0)
        return status;
    *request = json_with(*request, "command", json_text("tap"));
    for (size_t i = 0; i < ARRAY_LENGTH(passed); i++) {
        const char *word = invocation_option(invocation, passed[i].name);
        if (word)
            *request = json_with(*request, passed[i].name, json_text(word));
    }
    struct failure failure;
    if (tap_options_read(*request, options, &failure) < 0)
        return usage_error(invocation, "--%s", failure.message);
    return *request ? 0 : output_out_of_memory();
}

static int start(struct session *session, const char *path)
{
    const struct invocation *invocation = session->invocation;
    AUTO_JSON json_t *request = NULL;
    struct tap_options options = {0};
    int status = make_request(invocation, &request, &options);
    if (status != 0)
        return status;
    struct failure failure;
    if (tap_output_open(&session->output, path, &failure) < 0)
        return output_error(failure.message);
    session->output.should_abort = &should_abort;
    session->output.consumer = session->consumer;
    if (!session->consumer && isatty(session->output.fd)) {
        if (!invocation_option(invocation, "format"))
            options.format = TAP_TEXT;
        if (options.format != TAP_TEXT && options.format != TAP_HEX)
            return usage_error(invocation, "%s is not for a terminal: use -w FILE, or a pipe",
                               tap_format_words[options.format]);
    }
    if (tap_output_set_format(&session->output, options.format, &failure) < 0)
        return output_error(failure.message);

    request = json_with(request, "format", json_text(tap_format_words[options.format]));
    AUTO_JSON json_t *reply = NULL;
    session->control_fd =
        client_ask_for_stream(&session->client, json_incref(request), &reply, &session->stream_fd);
    if (session->control_fd < 0)
        return output_error(text_string(&session->client.error));
    if (session->stream_fd < 0)
        return output_error("the daemon's answer came without a stream; a tap needs the control "
                            "socket itself, not a forwarded one");
    catch_signals(session->control_fd);
    session->in_finishers = count_of(reply, "in_finishers");
    print_start(session, reply);
    return 0;
}

static int run_session(const struct invocation *invocation, const char *path, bool is_quiet,
                       const struct tap_consumer *consumer)
{
    struct session session = {.invocation = invocation,
                              .is_quiet = is_quiet,
                              .consumer = consumer,
                              .client = client_for(invocation),
                              .output.fd = -1,
                              .control_fd = -1,
                              .stream_fd = -1};
    int status = start(&session, path);
    if (status == 0)
        status = follow(&session);
    signalled_fd = -1;
    close_fd(&session.control_fd);
    close_fd(&session.stream_fd);
    tap_output_close(&session.output);
    client_free(&session.client);
    return status;
}

int tap_run(const struct invocation *invocation, const char *path, bool is_quiet)
{
    return run_session(invocation, path, is_quiet, NULL);
}

int tap_run_into(const struct invocation *invocation, const struct tap_consumer *consumer)
{
    return run_session(invocation, "-", false, consumer);
}

static int run(const struct invocation *invocation)
{
    const char *path = invocation_option(invocation, "write");
    return tap_run(invocation, path ? path : "-", false);
}

const struct command tap_command = {
    .name = "tap",
    .arguments = "[FILTER] [-w FILE|-] [OPTION]...",
    .summary = "watch or record live connections",
    .description = "Copies the bytes of the connections that match, open ones and new ones, until\n"
                   "Ctrl-C. A terminal gets text, and a file or pipe gets pcapng. Traffic never\n"
                   "waits for a tap: what is not read in time is counted and shown as a gap.",
    .options =
        (const struct command_option[]){
            {"write", "FILE", "write here; - is standard output", 'w'},
            {"format", "FORMAT", "pcapng, text, hex or raw", 0},
            TAP_SHARED_OPTIONS,
            {0},
        },
    .filter = filter_options,
    .run = run,
};
