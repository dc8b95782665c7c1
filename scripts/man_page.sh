#!/bin/sh
# man_page.sh LOWDOWN docs/NAME.SECTION.md: prints a reference page as a man page.
set -eu

lowdown=$1
page=$(basename "$2" .md)

# A man page has no use for the title and the index above the first section, or for the targets of
# links. Its sections are top-level headings, in capitals, and its list items are spaced apart.
markdown=$(sed -E -e '/^## /,$!d' -e 's/\[([^][]+)\]\([^)]+\)/\1/g' "$2" | awk '
    /^```/ { in_code = !in_code }
    !in_code && /^## / { $0 = toupper($0) }
    !in_code && /^##+ / { $0 = substr($0, 2) }
    !in_code && /^- / { print "" }
    { print }')

roff=$(printf '%s\n' "$markdown" | "$lowdown" -s -Tman --parse-no-metadata --out-no-smarty \
    --parse-no-autolink --parse-no-super -M title="${page%.*}" -M section="${page##*.}" \
    -M source=spliced)

# A terminal has no code font, so keywords become bold and code blocks are indented. Keywords must
# not be split across lines, so hyphenation is off and every hyphen becomes a minus sign.
printf '%s\n' "$roff" | sed -E -e 's/\\f(\(C[RB]|C)/\\fB/g' \
    -e 's/^\.EX$/.RS 4\n&/' -e 's/^\.EE$/&\n.RE/' \
    -e '/^\./!s/\\?-/\\-/g' -e '/^\.SH$/{N;s/\n/ /;}' \
    -e 's/^\.TH .*/.nr HY 0\n.ds AD l\n&\n.nh\n.ad l/'
