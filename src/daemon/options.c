#include "daemon/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/secrets.h"
#include "spliced/base/stream.h"
#include "spliced/base/thread.h"

#define DEFAULT_CONF "/etc/spliced/spliced.conf"

static const char usage[] =
    "Usage: spliced [-t | -T] [-c FILE] [--watch]\n"
    "       spliced --listen ADDR --to ADDR[,ADDR]... [--mirror PATH|-] [--metrics ADDR]\n"
    "\n"
    "Relays TCP, UDP and unix stream sockets. Runs in the foreground.\n"
    "\n"
    "  -c, --conf FILE     read FILE (default " DEFAULT_CONF "); - is stdin\n"
    "  -t, --check         check the conf and exit\n"
    "  -T, --print         check the conf, print it with all defaults, and exit\n"
    "      --show-secrets  do not hide secrets in -T and in errors\n"
    "      --watch         reload the conf whenever its file changes\n"
    "      --listen ADDR   accept clients on ADDR, with no conf file\n"
    "      --to ADDR,...   send them to these servers, which take turns\n"
    "      --mirror PATH   write the traffic to PATH as pcapng; - prints it as text\n"
    "      --metrics ADDR  serve /metrics and /healthz on ADDR\n"
    "  -h, --help          show this\n"
    "  -V, --version       show the version\n"
    "\n"
    "ADDR is 1.2.3.4:80, [::1]:80, name:80, *:80, unix:PATH or unix:@abstract.\n"
    "--listen udp:ADDR takes datagrams, and sends them on over UDP.\n"
    "See spliced(8) and spliced.conf(5).\n";

enum {
    LISTEN = 256,
    TO,
    MIRROR,
    METRICS,
    WATCH,
    SHOW_SECRETS,
    UPGRADE_DRY_RUN,
};

static const struct option long_options[] = {
    {"conf", required_argument, NULL, 'c'},
    {"config", required_argument, NULL, 'c'},
    {"check", no_argument, NULL, 't'},
    {"print", no_argument, NULL, 'T'},
    {"show-secrets", no_argument, NULL, SHOW_SECRETS},
    {"listen", required_argument, NULL, LISTEN},
    {"to", required_argument, NULL, TO},
    {"mirror", required_argument, NULL, MIRROR},
    {"metrics", required_argument, NULL, METRICS},
    {"watch", no_argument, NULL, WATCH},
    {"upgrade-trial", no_argument, NULL, UPGRADE_DRY_RUN},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static int suggest_help(void)
{
    fputs("Try 'spliced --help'.\n", stderr);
    return EXIT_USAGE;
}

PRINTF_LIKE(1) static int usage_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("spliced: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    return suggest_help();
}

// A socket or a terminal counts as a pipe too.
static bool is_pipe(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

static int prepare_watch(struct options *options)
{
    // After an upgrade, an exit would cut every connection.
    if (options->began_with_pipe && !getenv("SPLICED_UPGRADE"))
        return usage_error("--watch needs a conf file, not a pipe");
    options->first_conf_version = file_version(options->conf_path);
    return OPTIONS_CONTINUE;
}

static int check_combination(struct options *options)
{
    const struct conf_flags *flags = &options->flags;
    if (!flags->listen_count && !flags->to_count && !flags->mirror) {
        if (flags->metrics)
            return usage_error(
                "--metrics needs --listen and --to; in a conf, write `metrics ADDR`");
        options->is_default_conf = !options->conf_path;
        options->conf_path = options->conf_path ? options->conf_path : DEFAULT_CONF;
        if (strcmp(options->conf_path, "-") == 0 && access("-", F_OK) < 0)
            options->conf_path = "/dev/stdin";
        options->began_with_pipe = is_pipe(options->conf_path);
        return options->watches_conf ? prepare_watch(options) : OPTIONS_CONTINUE;
    }
    if (options->watches_conf)
        return usage_error("--watch needs a conf file, not --listen and --to");
    if (options->conf_path)
        return usage_error("give either -c FILE, or --listen and --to");
    if (!flags->listen_count || !flags->to_count)
        return usage_error("%s ADDR is missing", flags->listen_count ? "--to" : "--listen");
    return OPTIONS_CONTINUE;
}

// Waits for memory. After an exec, a rollback is not possible yet, and an exit would cut every
// connection.
static const char **new_list(int length)
{
    nanoseconds waited = 0;
    const char **list;
    do
        list = (const char **)calloc((size_t)length, sizeof(char *));
    while (!list && thread_wait_out_shortage(&waited));
    return list;
}

int options_parse(int argc, char **argv, struct options *options)
{
    if (!getenv("SPLICED_UPGRADE"))
        streams_record();
    streams_load();
    const char **listen = new_list(argc);
    const char **to = new_list(argc);
    *options = (struct options){.argv = argv, .flags = {.listen = listen, .to = to}};
    if (!listen || !to) {
        fputs("spliced: out of memory\n", stderr);
        return EXIT_FAILURE;
    }
    for (int option; (option = getopt_long(argc, argv, "c:tThV", long_options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            if (options->conf_path)
                return usage_error("-c may be given once; a conf can `include` other files");
            options->conf_path = optarg;
            break;
        case 't':
            options->action = MAX(options->action, ACTION_CHECK);
            break;
        case 'T':
            options->action = ACTION_PRINT;
            break;
        case UPGRADE_DRY_RUN:
            options->action = ACTION_DRY_RUN;
            break;
        case SHOW_SECRETS:
            options->show_secrets = true;
            break;
        case LISTEN:
            listen[options->flags.listen_count++] = optarg;
            break;
        case TO:
            to[options->flags.to_count++] = optarg;
            break;
        case MIRROR:
            if (options->flags.mirror)
                return usage_error("--mirror may be given once; a conf file can have several");
            options->flags.mirror = optarg;
            break;
        case METRICS:
            if (options->flags.metrics)
                return usage_error("--metrics may be given once");
            options->flags.metrics = optarg;
            break;
        case WATCH:
            options->watches_conf = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("spliced " SPLICED_VERSION);
            return EXIT_SUCCESS;
        default:
            return suggest_help();
        }
    }
    if (optind < argc)
        return usage_error("unexpected argument '%s'; name a conf file with -c", argv[optind]);
    return check_combination(options);
}

void options_free(struct options *options)
{
    free((void *)options->flags.listen);
    free((void *)options->flags.to);
}

bool options_conf_is_piped(const struct options *options)
{
    return options->began_with_pipe && is_pipe(options->conf_path);
}

static bool can_read(const struct options *options)
{
    static _Atomic bool has_read;
    if (options->action != ACTION_DRY_RUN)
        return !atomic_exchange(&has_read, true) || !options_conf_is_piped(options);
    // A dry run does not have the daemon's descriptors. Its descriptor 4 may hold a copy of the
    // conf in force.
    const char *path = options->conf_path;
    int fd = stream_number(path);
    return fd < 0 || (fd > STDERR_FILENO + 1 && access(path, F_OK) == 0 && !is_pipe(path));
}

static const struct conf *load_conf(const struct options *options, const struct text *printed,
                                    struct text *report)
{
    if (printed)
        return conf_parse(options->conf_path, printed->data, printed->length, options->show_secrets,
                          report);
    if (options->conf_path && !can_read(options)) {
        text_printf(report, "%s: " PIPED_CONF_REFUSAL "\n", options->conf_path);
        return NULL;
    }
    if (options->conf_path)
        return conf_load(options->conf_path, options->show_secrets, report);
    return conf_from_flags(&options->flags, report);
}

static int hide_secret(const char *secret)
{
    // If the secret is an address, a message may contain only its host or its path, so hide that
    // too.
    struct address_spec spec;
    struct failure ignored;
    const char *part = "";
    unsigned forms = PORTS_RANGE | PORTS_DIALLED | UDP_PREFIX;
    bool is_address = address_spec_parse_forms(secret, "/", forms, &spec, &ignored) == 0;
    struct address_text host;
    if (is_address && spec.kind == ADDRESS_IP && (spec.last_port || spec.shift.is_set)) {
        // Messages have one real port in place of the range or the shift.
        host = address_text(&spec.address);
        strrchr(host.text, ':')[1] = '\0';
        part = host.text;
    } else if (is_address && spec.kind == ADDRESS_NAME) {
        part = spec.host;
    } else if (is_address && spec.is_udp) {
        part = secret + strlen("udp:");
    } else if (strncmp(secret, "unix:", strlen("unix:")) == 0) {
        part = secret + strlen("unix:");
    }
    int result = secrets_add(part);
    return result < 0 ? result : secrets_add(secret);
}

static int hide_secrets(const struct conf *conf, struct text *report)
{
    for (size_t i = 0; i < conf->secret_count; i++) {
        if (hide_secret(conf->secrets[i]) < 0) {
            text_add(report, "out of memory\n");
            return -ENOMEM;
        }
    }
    return 0;
}

struct loaded_conf *options_load(const struct options *options, const struct text *printed,
                                 struct text *report)
{
    const struct conf *conf = load_conf(options, printed, report);
    AUTO_TEXT struct text errors = {0};
    AUTO_TEXT struct text scratch = {0};
    struct loaded_conf *loaded_conf =
        conf && hide_secrets(conf, report) == 0 ? loaded_conf_load(conf, &errors) : NULL;
    text_add(report, secrets_mask(text_string(&errors), &scratch));
    conf_release(conf);
    return loaded_conf;
}
