#include "ctl/ui/output.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <wchar.h>

#include "spliced/base/failure.h"

void output_init(void)
{
    // The daemon's text is UTF-8, whatever the user's locale is.
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        setlocale(LC_CTYPE, "");
}

struct style output_style(void)
{
    if (!isatty(STDOUT_FILENO))
        return (struct style){0};
    const char *no_color = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct style){
        .is_readable = true,
        .has_color = !(no_color && *no_color) && terminal && strcmp(terminal, "dumb") != 0,
        .width = size.ws_col,
    };
}

static bool reorders_text(wchar_t code)
{
    return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

// Returns the character's length, or 0 if it must not be shown.
static size_t measure(const char *bytes, size_t length, size_t *width)
{
    size_t size = text_character_length(bytes, length);
    *width = 1;
    if (size <= 1)
        return size;
    wchar_t code;
    if (mbrtowc(&code, bytes, size, &(mbstate_t){0}) != size || wcwidth(code) < 0 ||
        reorders_text(code))
        return 0;
    *width = (size_t)wcwidth(code);
    return size;
}

void output_add_safe(struct text *out, const char *bytes, size_t length)
{
    for (size_t at = 0, width; at < length;) {
        size_t size = measure(bytes + at, length - at, &width);
        if (size)
            text_add_bytes(out, bytes + at, size);
        else
            text_add_escaped(out, bytes + at, 1);
        at += MAX(size, 1);
    }
}

void output_add_colored(struct text *out, const struct style *style, enum color color,
                        const char *string)
{
    static const char *const codes[] = {
        [COLOR_BOLD] = "1", [COLOR_GOOD] = "32", [COLOR_WARNING] = "33", [COLOR_BAD] = "1;31"};
    if (style->has_color && color != COLOR_NONE)
        text_printf(out, "\033[%sm%s\033[m", codes[color], string);
    else
        text_add(out, string);
}

// The length of the next character or color change.
static size_t next_piece(const char *bytes, size_t length, size_t *width)
{
    const char *end = bytes[0] == '\033' ? memchr(bytes, 'm', length) : NULL;
    *width = 0;
    size_t size = end ? (size_t)(end + 1 - bytes) : measure(bytes, length, width);
    return MAX(size, 1);
}

size_t output_width(const char *string)
{
    size_t total = 0;
    for (size_t at = 0, length = strlen(string), width; at < length; total += width)
        at += next_piece(string + at, length - at, &width);
    return total;
}

void output_add_clipped(struct text *out, const char *line, size_t length, size_t width)
{
    for (size_t at = 0, used = 0; at < length;) {
        size_t piece_width;
        size_t size = next_piece(line + at, length - at, &piece_width);
        used += piece_width;
        if (used <= width || line[at] == '\033')
            text_add_bytes(out, line + at, size);
        at += size;
    }
}

int output_print(const struct text *text)
{
    if (text->failed)
        return output_out_of_memory();
    if (fputs(text_string(text), stdout) >= 0 && fflush(stdout) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "splicectl: cannot write to standard output: %s\n", error_text(errno));
    return EXIT_FAILURE;
}

int output_line(const char *format, ...)
{
    AUTO_TEXT struct text line = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&line, format, arguments);
    va_end(arguments);
    text_add(&line, "\n");
    return output_print(&line);
}

int output_json(json_t *value)
{
    AUTO_TEXT struct text line = {0};
    text_add_json(&line, json_incref(value));
    text_add(&line, "\n");
    return output_print(&line);
}

int output_error(const char *message)
{
    while (*message) {
        size_t length = strcspn(message, "\n");
        AUTO_TEXT struct text line = {0};
        output_add_safe(&line, message, length);
        fprintf(stderr, "splicectl: %s\n", text_string(&line));
        message += length + (message[length] != '\0');
    }
    return EXIT_FAILURE;
}

int output_out_of_memory(void)
{
    fputs("splicectl: out of memory\n", stderr);
    return EXIT_FAILURE;
}
