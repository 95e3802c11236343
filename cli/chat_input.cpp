#include "cli/chat_input.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/json_lines.h"
#include "octile/runtime/io/text_encoding.h"
#include "octile/runtime/io/tokenizer/pattern.h"

namespace octile::cli {
namespace {

// Stops after the byte `last`, or at the end of the input.
std::string read_through(int last) {
  constexpr std::size_t kMostBytes = 16 << 20;
  if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
  std::string text;
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) {
    if (text.size() == kMostBytes)
      reject("standard input has a message of more than {}", format_bytes(kMostBytes));
    text.push_back(static_cast<char>(byte));
    if (byte == last) break;
  }
  return text;
}

}  // namespace

void for_each_message(const std::function<void(const std::string&)>& visit) {
  std::string text = read_through('\n');
  // UTF-16 comes from a file, so nobody is waiting for the first answer.
  if (io::is_utf16(text)) text += read_through(EOF);
  text = io::as_utf8(std::move(text), "standard input");
  for (std::size_t number = 1; !text.empty(); text = read_through('\n')) {
    for (std::string_view rest = text; !rest.empty(); ++number) {
      std::string_view line = io::take_line(rest);
      io::require_utf8(line, fmt::format("line {} of standard input", number));
      line = line.substr(0, line.find_last_not_of(" \t") + 1);
      if (!line.empty()) visit(std::string(line));
    }
  }
}

}  // namespace octile::cli
