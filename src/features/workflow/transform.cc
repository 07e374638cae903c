#include "features/workflow/transform.h"

#include <algorithm>
#include <random>

#include "core/hash.h"
#include "features/workflow/plan.h"

namespace headrace {
namespace {

class Transformed final : public NamedView {
 public:
  Transformed(std::shared_ptr<Plan> plan, const NamedColumns& columns, uint64_t variant)
      : NamedView(*plan->output().frame, columns),
        plan_(std::move(plan)),
        requests_(requests_for(columns)),
        variant_(variant) {}

  std::string description() const override { return inner().description() + " (transformed)"; }

  std::string advice_for(std::string_view absent) override {
    if (std::ranges::count(plan_->data_names(), absent) == 0) return "";
    return fmt::format("The workflow does not give it. Add + [{}] to its graph.", quote(absent));
  }

  uint64_t fingerprint() override {
    // Nothing can tell whether a function has changed.
    static const uint64_t per_process = combine(std::random_device()(), std::random_device()());
    static std::atomic<uint64_t> calls = 0;
    std::call_once(hashed_, [&] {
      const WorkflowState& state = plan_->state();
      hash_ = combine(state.fingerprint(),
                      state.functions().empty() ? variant_ : per_process + ++calls);
      for (const std::string& name : names()) hash_ = hash_bytes(name, hash_);
    });
    return combine(inner().fingerprint(), hash_);
  }

  void prepare(Context& context) override {
    const std::scoped_lock lock(plan_->mutex());
    inner().prepare(context);
  }

  void load(Context& context) const override {
    context.keep(this, [&] {
      const std::scoped_lock lock(plan_->mutex());
      return inner().load_columns(context, requests_);
    });
    is_loaded_ = true;
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    if (!is_loaded_) {
      Context context({.quiet = true});
      load(context);
    }
    return NamedView::read_using(piece, columns, pool);
  }

 private:
  std::shared_ptr<Plan> plan_;
  std::vector<ColumnRequest> requests_;
  uint64_t variant_;
  std::once_flag hashed_;
  uint64_t hash_ = 0;
  mutable std::atomic<bool> is_loaded_ = false;
};

std::shared_ptr<Plan> plan_for(Context& context, const Workflow& workflow, const Dataset& data,
                               const BindOptions& options) {
  std::shared_ptr<Plan> plan = Plan::make(context, workflow.state(), data.shared_source(), options);
  if (!plan->waiting_op().empty()) {
    fail<OptionError>(
        "The workflow's {} has learned nothing yet. Call fit first, or fit_transform.",
        plan->waiting_op());
  }
  return plan;
}

Dataset view_of(const std::shared_ptr<Plan>& plan, const Dataset& data, const NamedColumns& columns,
                const BindOptions& options) {
  for (const NamedColumn& column : columns) {
    const std::optional<std::string> lacking = plan->lacking_input(column);
    if (!lacking) continue;
    const std::string hint = suggest(*lacking, data.source().names());
    fail<DataError>("There is no column {} in {}, and the workflow needs it{}.{}", quote(*lacking),
                    data.source().description(),
                    *lacking == column.name ? "" : " for " + quote(column.name),
                    hint.empty() ? " Add it, or leave out what comes from it with " +
                                       option_and_flag("remove_inputs") + "."
                                 : hint);
  }
  const uint64_t variant = (options.training ? 1 + static_cast<int>(*options.training) : 0) +
                           (options.keeps_rows ? 3 : 0);
  return Dataset(std::make_shared<Transformed>(plan, columns, variant));
}

[[noreturn]] void refuse_output(const std::string& name, const std::vector<std::string>& names) {
  fail<DataError>("The model needs column {}, but its workflow gives only {}.{}", quote(name),
                  quote_list(names), suggest(name, names));
}

}  // namespace

Dataset Workflow::transform(const Dataset& data, const TransformOptions& options,
                            const Resources& resources) const {
  Context context(resources);
  const BindOptions binding{.training = options.training};
  const std::shared_ptr<Plan> plan = plan_for(context, *this, data, binding);
  return view_of(plan, data, plan->output().columns, binding);
}

Dataset transform_for_training(const Workflow& workflow, const Dataset& data,
                               const Resources& resources) {
  Context context(resources);
  const std::shared_ptr<Plan> plan = plan_for(context, workflow, data, {});
  if (plan->skips_folds()) {
    context.progress().warn(
        "The workflow was fitted on other rows than these, or in another order, so TargetEncoding "
        "leaves out no fold. "
        "If these were among them, each sees its own label: give train a workflow that is not "
        "fitted.");
  }
  return view_of(plan, data, plan->output().columns, {});
}

ServedRows serve(Context& context, const Workflow& workflow, const Dataset& data,
                 const std::vector<std::string>& outputs, const std::vector<std::string>& kept,
                 bool keeps_rows) {
  BindOptions binding{.training = false, .keeps_rows = keeps_rows};
  std::shared_ptr<Plan> plan = plan_for(context, workflow, data, binding);
  if (keeps_rows && plan->relates_rows()) {
    binding.keeps_rows = false;
    plan = plan_for(context, workflow, data, binding);
  }
  const auto find = [&](const std::vector<std::string>& names, bool prefers_data) {
    NamedColumns found;
    for (const std::string& name : names) {
      const NamedColumn* output = plan->output().find(name);
      std::optional<NamedColumn> raw;
      if (output == nullptr || prefers_data) raw = plan->data_column(name, *plan->output().frame);
      if (!raw && output == nullptr) {
        data.source().index_of(name, prefers_data ? "keep" : "label or weights");
        refuse_output(name, plan->output().names());
      }
      found.push_back(raw ? *raw : *output);
    }
    return found;
  };
  const NamedColumns kept_columns = find(kept, true);
  const NamedColumns output_columns = find(outputs, false);
  return {view_of(plan, data, output_columns, binding), view_of(plan, data, kept_columns, binding)};
}

std::vector<std::string> inputs_for(const Workflow& workflow,
                                    const std::vector<std::string>& outputs) {
  if (!workflow.is_fitted())
    fail<OptionError>("The workflow of a model must be fitted. Call its fit first.");
  std::map<std::string, const Json*> columns;
  std::vector<std::string> names;
  for (const Json& column : workflow.state().columns)
    columns[names.emplace_back(column.at("name"))] = &column;
  std::set<std::string> inputs;
  for (const std::string& name : outputs) {
    if (!columns.contains(name)) refuse_output(name, names);
    for (const Json& input : columns[name]->at("served_inputs")) inputs.insert(input);
  }
  return {inputs.begin(), inputs.end()};
}

}  // namespace headrace
