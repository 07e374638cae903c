// Picks the command, and turns what it throws into one line and an exit status.
#include <cstdio>
#include <new>

#include "cli/command.h"
#include "comm/job.h"
#include "core/error.h"
#include "core/text.h"

namespace headrace::cli {
namespace {

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "Train tabular models on data that does not fit in memory.\n\n"
      "Usage: headrace COMMAND ...\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:<11}{}\n", command.name, command.summary);
  }
  return text +
         "\nDATA is a Parquet or CSV file, a folder, a glob or a URI, or several of them.\n"
         "'headrace COMMAND --help' lists the flags, and 'headrace --version' gives the version.\n";
}

void dispatch(std::span<const std::string> words) {
  const std::vector<Command> commands = {
      train_command(),     tune_command(),   predict_command(), evaluate_command(),
      inspect_command(),   report_command(), export_command(),  ensemble_command(),
      transform_command(), run_command()};
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.name);
  if (words.empty()) {
    fail<OptionError>("A command is needed: {}. See 'headrace --help'.", quote_list(names));
  }
  const std::string& first = words.front();
  if (first == "--version") return print("headrace " HEADRACE_VERSION "\n");
  if (first == "--help" || first == "-h" || first == "help") return print(overview(commands));
  for (const Command& command : commands) {
    if (command.name != first) continue;
    if (const auto arguments = parse_arguments(command, words.subspan(1))) command.run(*arguments);
    return;
  }
  names.insert(names.end(), {"--help", "--version"});
  fail<OptionError>("There is no command {}.{} See 'headrace --help'.", quote(first),
                    suggest(first, names));
}

int report(std::string_view message, int status) {
  Job::leave_current(std::string(message));
  static_cast<void>(std::fprintf(stderr, "Error: %s\n", printable(message).c_str()));
  return status;
}

int run(std::span<char*> words) {
  try {
    prepare_process();
    dispatch(std::vector<std::string>(words.begin(), words.end()));
    return 0;
  } catch (const QuietExit& exit) {
    return exit.status;
  } catch (const OptionError& error) {
    return report(error.what(), kExitWrongCall);
  } catch (const Interrupted& error) {
    return report(error.what(), kExitInterrupted);
  } catch (const std::bad_alloc&) {
    return report("The system has no more memory to give. Set --memory to less than it has free.",
                  kExitFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kExitFailed);
  }
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) { return headrace::cli::run({argv + 1, argv + argc}); }
