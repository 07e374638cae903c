#include "cli/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace headrace::cli {
namespace {

constexpr size_t kHelpIndent = 32;
constexpr size_t kHelpWidth = 100;

struct Flag {
  const Json* field = nullptr;
  std::string spelling;
  const CLI::Option* option = nullptr;
};

std::string placeholder(const Json& field) {
  if (field.contains("paths")) return "DATA...";
  if (field["type"] == "int") return "N";
  if (field["type"] == "float") return "X";
  if (field["type"] == "list[int]") return "N,N";
  return field["type"] == "str" ? "TEXT" : "A,B";
}

std::string help_of(const Json& field) {
  std::string text = field["help"];
  if (field.contains("choices")) {
    text +=
        fmt::format(" One of {}.", quote_list(field["choices"].get<std::vector<std::string>>()));
  }
  if (const Json& value = field["default"]; value.is_number()) {
    text += fmt::format(" By default {}.", value.get<double>());
  }
  std::string wrapped;
  size_t column = kHelpIndent;
  for (const std::string& word : split(text, ' ')) {
    const bool fits = column + word.size() < kHelpWidth;
    if (!wrapped.empty()) wrapped += fits ? ' ' : '\n';
    wrapped += word;
    column = (fits ? column : kHelpIndent) + word.size() + 1;
  }
  return wrapped;
}

class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(const Command& command) : usage_("\nUsage: headrace " + command.name) {
    column_width(kHelpIndent);
    const bool has_flags_first = command.translate != nullptr;
    if (has_flags_first) usage_ += " [FLAGS]";
    for (const std::string& operand : command.operands) usage_ += " " + operand;
    for (const std::string& name : command.required) usage_ += " " + spell_flag(name) + " TEXT";
    usage_ += has_flags_first ? "\n" : " [FLAGS]\n";
  }

  std::string make_usage(const CLI::App*, std::string) const override { return usage_; }
  std::string make_option_opts(const CLI::Option* option) const override {
    return " " + option->get_type_name();
  }

 private:
  std::string usage_;
};

std::vector<Flag> declare_flags(const Command& command, CLI::App& app) {
  std::vector<Flag> flags;
  for (const FlagGroup& group : command.groups) {
    for (const Json& field : group.fields) {
      const std::string spelling = spell_flag(field["name"]);
      if (app.get_option_no_throw(spelling) != nullptr) continue;  // Learners share options.
      const std::string help = help_of(field);
      CLI::Option* option = nullptr;
      if (field["type"] == "bool") {
        option = app.add_flag(spelling, help)->disable_flag_override();
      } else {
        option = app.add_option(spelling, CLI::callback_t(), help)->type_name(placeholder(field));
        // Otherwise the rest of a glob that the shell expanded would pass for operands.
        if (field.contains("paths")) option->expected(1, -1)->allow_extra_args();
        option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
      }
      flags.push_back({&field, spelling, option->group(group.title)});
    }
  }
  return flags;
}

// Splits at commas, except those that follow a backslash.
std::vector<std::string> names_in(const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists) {
    names.emplace_back();
    for (const char c : list) {
      if (c != ',') {
        names.back() += c;
      } else if (names.back().ends_with('\\')) {
        names.back().back() = ',';
      } else {
        names.emplace_back();
      }
    }
  }
  std::erase(names, "");
  return names;
}

Json value_of(const Flag& flag) {
  const Json& type = (*flag.field)["type"];
  const std::vector<std::string>& words = flag.option->results();
  if (type == "bool") return true;
  if (flag.field->contains("paths")) return words;
  if (type == "list[str]") return names_in(words);
  if (type == "list[int]") {
    Json numbers = Json::array();
    for (const std::string& word : names_in(words)) numbers.push_back(number_or_text(word));
    return numbers;
  }
  return type == "str" ? Json(words.back()) : number_or_text(words.back());
}

// CLI11 would take the next flag for the value.
void check_values_follow(std::span<const std::string> words, const std::vector<Flag>& flags) {
  const auto find = [&](const std::string& word) {
    return std::ranges::find(flags, word, &Flag::spelling);
  };
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const bool empty = words[i].ends_with('=');
    const auto flag = find(words[i].substr(0, words[i].size() - (empty ? 1 : 0)));
    if (flag == flags.end() || (*flag->field)["type"] == "bool") continue;
    if (empty || i + 1 == words.size() || find(words[i + 1]) != flags.end()) {
      fail<OptionError>("{} needs a value.", flag->spelling);
    }
  }
}

std::vector<std::string> operands_in(const std::vector<std::string>& leftovers,
                                     const Command& command, const std::vector<Flag>& flags) {
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& word : leftovers) {
    if (flags_ended || word.size() < 2 || word[0] != '-') {
      operands.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else {
      std::vector<std::string> known = {"--help"};
      for (const Flag& flag : flags) known.push_back(flag.spelling);
      const std::string name = word.substr(0, word.find('='));
      fail<OptionError>("{0} has no flag {1}.{2} See 'headrace {0} --help'.", command.name,
                        quote(name), suggest(name, known));
    }
  }
  return operands;
}

void check_complete(const Command& command, const Arguments& arguments) {
  const auto lacks = [&](const std::string& what) {
    fail<OptionError>("{0} needs {1}. See 'headrace {0} --help'.", command.name, what);
  };
  const size_t given = arguments.operands.size();
  if (given < command.operands.size() && !command.operands[given].starts_with('[')) {
    lacks(split(command.operands[given], '.').front());
  }
  for (const std::string& name : command.required) {
    if (arguments.flags.value(name, "").empty()) lacks(spell_flag(name));
  }
}

}  // namespace

std::string spell_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

Json Arguments::among(const Json& fields) const {
  Json values = Json::object();
  for (const Json& field : fields) {
    const std::string name = field["name"];
    if (flags.contains(name)) values[name] = flags[name];
  }
  return values;
}

std::optional<Arguments> parse_arguments(const Command& command,
                                         std::span<const std::string> given) {
  const std::vector<std::string> words = command.translate != nullptr
                                             ? command.translate(given)
                                             : std::vector(given.begin(), given.end());
  CLI::App app(command.summary);
  app.formatter(std::make_shared<HelpFormatter>(command));
  app.set_help_flag("-h,--help", "Print this help.")->group("Flags");
  app.allow_extras();  // They are the operands, and unknown flags, for which we suggest the
                       // nearest.
  const std::vector<Flag> flags = declare_flags(command, app);
  check_values_follow(words, flags);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail<OptionError>("{}. See 'headrace {} --help'.", error.what(), command.name);
  }
  Arguments arguments{.words = words, .operands = operands_in(app.remaining(), command, flags)};
  for (const Flag& flag : flags) {
    const std::string name = (*flag.field)["name"];
    if (flag.option->count() > 0) arguments.flags[name] = value_of(flag);
  }
  check_complete(command, arguments);
  return arguments;
}

}  // namespace headrace::cli
