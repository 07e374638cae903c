// What a command declares and what it is given. Flags are option tables, so the engine checks them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/process.h"
#include "comm/launcher.h"
#include "core/options.h"
#include "headrace/resources.h"

namespace headrace::cli {

struct FlagGroup {
  std::string title;
  /// As `describe_options` gives them. A list with `"paths": true` takes words, not commas.
  Json fields;
};

struct Arguments {
  /// All, as they were given.
  std::vector<std::string> words;
  std::vector<std::string> operands;
  /// The flags that were given, by option name. Not checked yet.
  Json flags = Json::object();

  /// The given flags that `fields` describes.
  Json among(const Json& fields) const;

  template <class O>
  O options() const {
    return options_from_json<O>(among(describe_options<O>()));
  }

  template <class R = Resources>
  R resources() const {
    R resources = options<R>();
    resources.whole_process = true;
    resources.stop = &stop_flag();
    return resources;
  }
};

struct Command {
  std::string name;
  std::string summary;
  /// For the usage line. All but one in brackets are required, and the last may be repeated.
  std::vector<std::string> operands;
  /// Options without which the command cannot run.
  std::vector<std::string> required;
  std::vector<FlagGroup> groups;
  void (*run)(const Arguments&) = nullptr;
  /// Rewrites the words before they are parsed.
  std::vector<std::string> (*translate)(std::span<const std::string>) = nullptr;
};

/// --num-trees for num_trees.
std::string spell_flag(std::string name);

/// Throws what makes the command end with the job's status.
void throw_if_failed(const LaunchOutcome& outcome);

/// If `workers` calls for it, runs this very command in each, where it finds the job in the
/// environment, and returns true.
bool runs_on_workers(const std::string& command, const Arguments& arguments,
                     std::optional<int> workers);

/// Ends the command with that status, when a worker has already said why.
struct QuietExit : std::exception {
  explicit QuietExit(int status) : status(status) {}
  int status;
};

/// Returns nothing if it printed the help. Throws OptionError for a wrong call.
std::optional<Arguments> parse_arguments(const Command& command,
                                         std::span<const std::string> words);

/// For commands that print either for people or for programs.
struct FormatFlags {
  bool json = false;

  static constexpr auto fields() {
    return std::tuple{detail::Field{"json", &FormatFlags::json, detail::any(), "Print JSON."}};
  }
};

Command train_command();
Command tune_command();
Command predict_command();
Command evaluate_command();
Command inspect_command();
Command report_command();
Command export_command();
Command ensemble_command();
Command transform_command();
Command run_command();

}  // namespace headrace::cli
