// `splicectl requests`: one line for each request, when it ends.
#include <inttypes.h>

#include "ctl/commands/filter_options.h"
#include "ctl/requests/commands.h"
#include "ctl/requests/format.h"
#include "ctl/requests/source.h"

struct listing {
    bool hides_literals;
    struct style style;
    struct text out, cell;
};

static const char *const outcome_words[] = {
    [REQUEST_SUCCEEDED] = "ok",        [REQUEST_FAILED] = "error",
    [REQUEST_NO_ANSWER] = "no-answer", [REQUEST_UNANSWERED] = "unanswered",
    [REQUEST_UNPAIRED] = "unpaired",
};

static uint64_t id_of(const struct flow *flow)
{
    return flow->has_id ? flow->id : flow->number;
}

// The request as it may be shown. The copy borrows its texts.
static struct app_request visible_part(const struct listing *listing,
                                       const struct app_request *request)
{
    struct app_request visible = *request;
    if (listing->hides_literals) {
        visible.text = request->shape;
        visible.parameters = visible.message = (struct text){0};
    }
    return visible;
}

static json_t *text_or_null(const struct text *text)
{
    return text->length > 0 ? format_json(bytes_of_text(text)) : json_null();
}

static json_t *error_json(const struct app_request *request)
{
    AUTO_TEXT struct text error = {0};
    text_add_bytes(&error, request->code.data, request->code.length);
    if (request->code.length > 0 && request->message.length > 0)
        text_add(&error, " ");
    text_add_bytes(&error, request->message.data, request->message.length);
    return error.length > 0 ? format_json(bytes_of_text(&error)) : json_text("error");
}

static void add_json(void *context, const struct decoded_request *decoded)
{
    struct listing *listing = context;
    struct app_request request = visible_part(listing, decoded->request);
    enum request_result result = decoded->result;
    json_t *line = json_with(json_object(), "time", json_text(time_text(request.sent_at).text));
    line = json_with(line, "id", json_count(id_of(decoded->flow)));
    line = json_with(line, "client", json_text(decoded->client));
    line = json_with(line, "server",
                     format_json((struct bytes){decoded->server, strlen(decoded->server)}));
    line = json_with(line, "protocol", json_text(app_protocol_word(decoded->protocol)));
    line = json_with(line, "request", format_json(bytes_of_text(&request.text)));
    line = json_with(line, "shape", format_json(bytes_of_text(&request.shape)));
    line = json_with(line, "parameters", text_or_null(&request.parameters));
    line = json_with(line, "outcome", json_text(outcome_words[result]));
    line = json_with(line, "seconds",
                     is_answered(result) ? json_seconds(decoded->duration) : json_null());
    if (result == REQUEST_UNANSWERED)
        line = json_with(line, "waited_seconds", json_seconds(decoded->duration));
    line = json_with(line, "rows", request.rows >= 0 ? json_integer(request.rows) : json_null());
    line = json_with(line, "code", text_or_null(&request.code));
    line = json_with(line, "error", result == REQUEST_FAILED ? error_json(&request) : json_null());
    text_add_json(&listing->out, line);
    text_add(&listing->out, "\n");
}

static void add_time(struct listing *listing, nanoseconds time)
{
    struct unit_text text = time_text(time);
    const char *of_day = strchr(text.text, 'T');
    text_add(&listing->out, listing->style.is_readable && of_day ? of_day + 1 : text.text);
}

static void add_duration(struct listing *listing, const struct decoded_request *decoded)
{
    const char *more = decoded->result == REQUEST_UNANSWERED ? "+" : " ";
    if (decoded->duration < 0)
        text_printf(&listing->out, " %8s  ", "-");
    else
        text_printf(&listing->out, " %8s%s ", format_duration(decoded->duration).text, more);
}

static void add_outcome(struct listing *listing, enum request_result result,
                        const struct text *code)
{
    struct text *cell = &listing->cell;
    text_clear(cell);
    text_add(cell, outcome_words[result]);
    if (code->length > 0) {
        text_add(cell, ":");
        format_add_line(cell, bytes_of_text(code));
    }
    enum color color = result == REQUEST_FAILED       ? COLOR_BAD
                       : result == REQUEST_UNANSWERED ? COLOR_WARNING
                                                      : COLOR_NONE;
    output_add_colored(&listing->out, &listing->style, color, text_string(cell));
    text_add(&listing->out, "  ");
}

static void add_remark(struct text *out, const struct text *remark)
{
    if (remark->length == 0)
        return;
    text_add(out, "  -- ");
    format_add_line(out, bytes_of_text(remark));
}

static void add_line(void *context, const struct decoded_request *decoded)
{
    struct listing *listing = context;
    struct text *out = &listing->out;
    struct app_request request = visible_part(listing, decoded->request);
    add_time(listing, request.sent_at);
    text_printf(out, " %" PRIu64 " %s ", id_of(decoded->flow), decoded->client);
    format_add_line(out, (struct bytes){decoded->server, strlen(decoded->server)});
    add_duration(listing, decoded);
    add_outcome(listing, decoded->result, &request.code);
    format_add_line(out, bytes_of_text(&request.text));
    add_remark(out, &request.parameters);
    add_remark(out, &request.message);
    if (request.rows >= 0)
        text_printf(out, "  -- %" PRId64 " row%s", request.rows, request.rows == 1 ? "" : "s");
    text_add(out, "\n");
}

static int run(const struct invocation *invocation)
{
    struct selection selection;
    int status = selection_read(&selection, invocation);
    if (status != 0)
        return status;
    struct listing listing = {.hides_literals = selection.hides_literals, .style = output_style()};
    struct request_view view = {.add = invocation->wants_json ? add_json : add_line,
                                .context = &listing,
                                .out = &listing.out};
    status = source_run(invocation, &selection, &view);
    text_free(&listing.out);
    text_free(&listing.cell);
    return status;
}

const struct command requests_command = {
    .name = "requests",
    .arguments = "[FILTER] [OPTION]... [FILE]...",
    .summary = "show each request, with its duration and outcome",
    .description = "Decodes PostgreSQL, MySQL, Redis and HTTP/1, live until Ctrl-C, or from\n"
                   "captures. Each line has the time, connection, client, server, duration,\n"
                   "outcome and text of a request. Recognised passwords are hidden.",
    .options =
        (const struct command_option[]){
            SELECTION_OPTIONS,
            {"redact", NULL, "hide literals, parameters and error messages", 0},
            {0},
        },
    .filter = filter_options,
    .max_words = SIZE_MAX,
    .run = run,
};
