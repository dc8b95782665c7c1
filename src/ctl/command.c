#include "ctl/command.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "ctl/ui/output.h"
#include "spliced/base/units.h"

#define DEFAULT_TIMEOUT (10 * SECOND)
#define FIRST_LONG_CODE 256
#define HELP_COLUMN 28

static const struct command_option common_options[] = {
    {"socket", "PATH", "the daemon's control socket", 's'},
    {"json", NULL, "print JSON, for scripts", 0},
    {"timeout", "DURATION", "how long to wait for the daemon (10s; 1m for reload, upgrade)", 0},
    {"help", NULL, "show this help", 'h'},
    {"version", NULL, "show the version", 'V'},
    {0},
};

const char *invocation_option(const struct invocation *invocation, const char *name)
{
    for (size_t i = 0; i < invocation->given_count; i++)
        if (strcmp(invocation->given[i].option->name, name) == 0)
            return invocation->given[i].value;
    return NULL;
}

int usage_error(const struct invocation *invocation, const char *format, ...)
{
    AUTO_TEXT struct text message = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    output_error(text_string(&message));
    const struct command *command = invocation->command;
    fprintf(stderr, "Try 'splicectl %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}

int invocation_number(const struct invocation *invocation, const char *name, uint64_t max,
                      uint64_t *number)
{
    const char *word = invocation_option(invocation, name);
    if (!word || (number_parse(word, max, number) == 0 && *number > 0))
        return 0;
    if (max >= INT64_MAX)
        return usage_error(invocation, "--%s takes a number from 1, not '%s'", name, word);
    return usage_error(invocation, "--%s takes a number from 1 to %" PRIu64 ", not '%s'", name, max,
                       word);
}

int invocation_duration(const struct invocation *invocation, const char *name, nanoseconds min,
                        nanoseconds *duration)
{
    const char *word = invocation_option(invocation, name);
    if (!word)
        return 0;
    if (duration_parse(word, duration) < 0 || *duration == DURATION_OFF)
        return usage_error(invocation, "--%s takes a duration with a unit, such as 30s, not '%s'",
                           name, word);
    if (*duration < min)
        return usage_error(invocation, "--%s must be %s or more", name, duration_text(min).text);
    return 0;
}

// The options that are valid at this point, in the forms that getopt_long needs.
struct grammar {
    const struct command_option *options[MAX_OPTIONS];
    struct option longs[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 3];
    size_t count;
};

static void grammar_add(struct grammar *grammar, const struct command_option *option)
{
    for (; option && option->name; option++) {
        assert(grammar->count < MAX_OPTIONS);
        int code = option->letter ? option->letter : FIRST_LONG_CODE + (int)grammar->count;
        grammar->longs[grammar->count] = (struct option){
            option->name, option->value ? required_argument : no_argument, NULL, code};
        grammar->options[grammar->count++] = option;
        char *end = grammar->letters + strlen(grammar->letters);
        end[0] = option->letter;
        end[1] = option->letter && option->value ? ':' : '\0';
    }
}

static const struct command_option *grammar_find(const struct grammar *grammar, int code)
{
    for (size_t i = 0; i < grammar->count; i++)
        if (grammar->longs[i].val == code)
            return grammar->options[i];
    return NULL;
}

// Reads up to the first word that is not an option, which is then at `optind`.
static int read_options(struct invocation *invocation, int argc, char **argv)
{
    const struct command *command = invocation->command;
    struct grammar grammar = {.letters = "+:"};
    grammar_add(&grammar, common_options);
    grammar_add(&grammar, command ? command->options : NULL);
    grammar_add(&grammar, command ? command->filter : NULL);
    optind = 0;
    for (;;) {
        const char *word = argv[MAX(optind, 1)];
        int code = getopt_long(argc, argv, grammar.letters, grammar.longs, NULL);
        if (code == -1) {
            invocation->has_seen_dashes = command && word && strcmp(word, "--") == 0;
            return 0;
        }
        if (code == ':')
            return usage_error(invocation, "%s needs a value", word);
        const struct command_option *option = grammar_find(&grammar, code);
        if (!option)
            return usage_error(invocation, "unknown option '%s'", word);
        if (invocation_option(invocation, option->name)) {
            if (option->value)
                return usage_error(invocation, "--%s may be given once", option->name);
            continue;
        }
        invocation->given[invocation->given_count].option = option;
        invocation->given[invocation->given_count++].value = option->value ? optarg : "";
    }
}

static void add_options_help(struct text *out, const char *title,
                             const struct command_option *option)
{
    if (option)
        text_printf(out, "\n%s:\n", title);
    for (; option && option->name; option++) {
        size_t start = out->length;
        if (option->letter)
            text_printf(out, "  -%c, ", option->letter);
        else
            text_add(out, "      ");
        text_printf(out, "--%s %s", option->name, option->value ? option->value : "");
        text_printf(out, "%*s%s\n", MAX(HELP_COLUMN - (int)(out->length - start), 1), "",
                    option->help);
    }
}

static int show_help(const struct command *const *commands, const struct command *command)
{
    AUTO_TEXT struct text out = {0};
    if (command) {
        text_printf(&out, "Usage: splicectl %s %s\n\n%s\n", command->name, command->arguments,
                    command->description);
        add_options_help(&out, "Options", command->options);
        add_options_help(&out, "FILTER (a connection must match every option given)",
                         command->filter);
    } else {
        text_add(&out, "Usage: splicectl [-s SOCKET] [--json] COMMAND [OPTION]...\n\n"
                       "Watches and controls a running spliced.\n\nCommands:\n");
        for (; *commands; commands++)
            text_printf(&out, "  %-13s%s\n", (*commands)->name, (*commands)->summary);
    }
    add_options_help(&out, "Common options", common_options);
    text_printf(&out, "\nSee %ssplicectl(8).\n", command ? "" : "'splicectl COMMAND --help' and ");
    return output_print(&out);
}

// Options and words may come in any order, and only words follow "--". `argv[0]` is skipped.
static int read_arguments(struct invocation *invocation, int argc, char **argv)
{
    for (int last = 0;;) {
        if (!invocation->has_seen_dashes) {
            int status = read_options(invocation, argc - last, argv + last);
            if (status != 0)
                return status;
            last += optind - 1;
        }
        if (++last >= argc)
            return 0;
        if (invocation->word_count == invocation->command->max_words)
            return usage_error(invocation, "unexpected argument '%s'", argv[last]);
        invocation->words[invocation->word_count++] = argv[last];
    }
}

static int read_command(struct invocation *invocation, const struct command *const *commands,
                        int argc, char **argv)
{
    while (*commands && strcmp((*commands)->name, argv[0]) != 0)
        commands++;
    if (!*commands)
        return usage_error(invocation, "unknown command '%s'", argv[0]);
    invocation->command = *commands;
    return read_arguments(invocation, argc, argv);
}

int command_dispatch(const struct command *const *commands, int argc, char **argv)
{
    AUTO_FREE const char **words = (const char **)calloc((size_t)argc, sizeof(*words));
    if (!words)
        return output_out_of_memory();
    struct invocation invocation = {.words = words};
    int status = read_options(&invocation, argc, argv);
    if (status == 0 && optind < argc)
        status = read_command(&invocation, commands, argc - optind, argv + optind);
    if (status != 0)
        return status;
    const struct command *command = invocation.command;
    if (invocation_option(&invocation, "help"))
        return show_help(commands, command);
    if (invocation_option(&invocation, "version"))
        return output_line("splicectl " SPLICED_VERSION);
    if (!command)
        return usage_error(&invocation, "a command is missing, such as 'status'");
    invocation.wants_json = invocation_option(&invocation, "json") != NULL;
    invocation.timeout = command->timeout ? command->timeout : DEFAULT_TIMEOUT;
    status = invocation_duration(&invocation, "timeout", MILLISECOND, &invocation.timeout);
    return status != 0 ? status : command->run(&invocation);
}
