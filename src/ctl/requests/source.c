#include "ctl/requests/source.h"

#include <errno.h>
#include <stdio.h>

#include "ctl/capture/commands.h"
#include "ctl/commands/tap.h"
#include "ctl/ui/output.h"

struct live_source {
    const struct request_view *view;
    struct decoding decoding;
    struct reader *reader;
    bool has_ended;
    bool has_told[OPAQUE_UNKNOWN + 1];
};

static void tell_of_opaque_traffic(struct live_source *source)
{
    const struct omissions *omissions = &source->decoding.omissions;
    for (enum opaque_reason reason = OPAQUE_ENCRYPTED; reason <= OPAQUE_UNKNOWN; reason++) {
        if (source->has_told[reason] || omissions->opaque[reason] == 0)
            continue;
        AUTO_TEXT struct text note = {0};
        omissions_describe_opaque(omissions, reason, &note);
        output_error(text_string(&note));
        source->has_told[reason] = true;
    }
}

static int take_blocks(void *context, struct bytes blocks)
{
    struct live_source *source = context;
    while (blocks.length > 0) {
        ssize_t length = reader_take(source->reader, blocks);
        if (length <= 0)
            return length < 0 ? (int)length : -EPROTO;
        blocks = (struct bytes){blocks.data + length, blocks.length - (size_t)length};
    }
    if (source->view->refresh)
        source->view->refresh(source->view->context, &source->decoding.omissions);
    else
        tell_of_opaque_traffic(source);
    return 0;
}

static void end_tap(void *context)
{
    struct live_source *source = context;
    source->has_ended = true;
    source->decoding.now = clock_wall();
    reader_end_flows(source->reader);
    if (source->view->finish)
        source->view->finish(source->view->context);
}

static int read_tap(const struct invocation *invocation, const struct selection *selection,
                    const struct request_view *view)
{
    struct live_source source = {.view = view};
    decoding_init(&source.decoding, selection, view->add, view->context);
    AUTO_READER struct reader *reader = reader_new("the tap", decoding_handle, &source.decoding);
    if (!reader)
        return EXIT_FAILURE;
    source.reader = reader;
    struct tap_consumer consumer = {take_blocks, end_tap, &source, view->out};
    int status = tap_run_into(invocation, &consumer);
    if (source.has_ended)
        omissions_print(&source.decoding.omissions);
    return source.decoding.omissions.ran_out_of_memory ? EXIT_FAILURE : status;
}

static int print_pending(struct text *out)
{
    if (out->failed) {
        output_out_of_memory();
        return -ENOMEM;
    }
    if (out->length == 0)
        return 0;
    int error = capture_output_add(out->data, out->length);
    text_clear(out);
    return error;
}

static int read_files(const struct invocation *invocation, const struct selection *selection,
                      const struct request_view *view)
{
    struct decoding decoding;
    decoding_init(&decoding, selection, view->add, view->context);
    AUTO_READER struct reader *reader =
        reader_open_all(invocation->words, invocation->word_count, decoding_handle, &decoding);
    if (!reader)
        return EXIT_FAILURE;
    reader_join_sections(reader);
    reader->progress.is_wanted &= view->finish || !isatty(STDOUT_FILENO);
    int result = 1;
    int error = 0;
    while (result > 0 && error == 0) {
        result = reader_step(reader);
        error = print_pending(view->out);
    }
    bool has_read = result == 0 || decoding.omissions.connections > 0;
    if (has_read && error == 0 && view->finish) {
        view->finish(view->context);
        error = print_pending(view->out);
    }
    if (capture_output_flush() < 0 || error < 0)
        return EXIT_FAILURE;
    if (has_read)
        omissions_print(&decoding.omissions);
    return result < 0 || decoding.omissions.ran_out_of_memory ? EXIT_FAILURE : EXIT_SUCCESS;
}

int source_run(const struct invocation *invocation, const struct selection *selection,
               const struct request_view *view)
{
    return invocation->word_count > 0 ? read_files(invocation, selection, view)
                                      : read_tap(invocation, selection, view);
}
