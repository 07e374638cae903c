#include "catalog/report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.h"

namespace headrace::html {
namespace {

constexpr size_t kMostBars = 15;

// Every rule is scoped, since a notebook shows the page inside its own.
constexpr std::string_view kStyle = R"(
.headrace{font:14px/1.45 system-ui,"Segoe UI",Roboto,Helvetica,Arial,sans-serif;color:#1c2633;
 background:#f5f7fa;max-width:1080px;margin:0 auto;padding:28px 24px;text-align:left;
 font-variant-numeric:tabular-nums;overflow-wrap:anywhere}
.headrace *{box-sizing:border-box}
.headrace h1{font-size:26px;line-height:1.2;font-weight:650;margin:0 0 6px}
.headrace h2{font-size:18px;font-weight:650;margin:30px 0 2px}
.headrace h3{font-size:14px;font-weight:650;margin:0}
.headrace p{color:#5b6878;margin:0}
.headrace .grid{display:grid;gap:14px;margin-top:12px;
 grid-template-columns:repeat(auto-fill,minmax(min(380px,100%),1fr))}
.headrace .small{grid-template-columns:repeat(auto-fill,minmax(min(290px,100%),1fr))}
.headrace .card,.headrace .tile,.headrace details{background:#fff;border:1px solid #e1e6ed;
 border-radius:8px;padding:14px 16px;min-width:0;break-inside:avoid}
.headrace .card p{font-size:12px;margin:2px 0 8px}
.headrace .tiles{grid-column:1/-1;display:grid;gap:14px;
 grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}
.headrace .tile b{display:block;font-size:24px;font-weight:650}
.headrace .tile span{color:#5b6878;font-size:12px}
.headrace svg{display:block;width:100%;height:auto;overflow:visible;font-size:11px;fill:#5b6878}
.headrace .legend{display:flex;flex-wrap:wrap;gap:2px 14px;font-size:12px;margin-top:6px}
.headrace .legend i{display:inline-block;width:9px;height:9px;border-radius:50%;margin-right:5px}
.headrace .bars{display:grid;grid-template-columns:fit-content(40%) 1fr auto;gap:5px 10px;
 align-items:center;font-size:13px}
.headrace .bars bdi{overflow:hidden;text-overflow:ellipsis;white-space:pre}
.headrace .bars i{display:block;height:12px;border-radius:2px;background:#2f6fd0}
.headrace .bars span{color:#5b6878;text-align:right;white-space:nowrap}
.headrace .bars+p{margin:8px 0 0}
.headrace table{border-collapse:collapse;table-layout:fixed;width:100%;height:250px;font-size:12px}
.headrace tr{background:none}
.headrace td,.headrace th{text-align:center;padding:2px;border:2px solid #fff;font-weight:400;
 overflow:hidden;text-overflow:ellipsis;white-space:nowrap}
.headrace details{grid-column:1/-1}
.headrace summary{cursor:pointer;font-weight:650}
.headrace dl{display:grid;grid-template-columns:fit-content(45%) 1fr;gap:2px 20px;margin:10px 0 0}
.headrace dt,.headrace dd{margin:0;padding:0;width:auto;font-weight:400}
.headrace dd{color:#5b6878}
.headrace footer{color:#5b6878;font-size:12px;margin-top:24px}
)";

std::string paragraph(std::string_view text) {
  return text.empty() ? "" : fmt::format("<p>{}</p>", escape(text, 1000));
}

}  // namespace

std::string escape(std::string_view text, size_t most) {
  std::string out;
  size_t characters = 0;
  for (const char c : printable(text)) {
    if ((c & 0xC0) != 0x80 && characters++ == most) return out + "…";
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return out;
}

std::string number(double value) {
  if (std::isnan(value)) return "undefined";
  const double size = std::abs(value);
  if (size < 1000 || size >= 1e9) return fmt::format("{:.4g}", value);
  return (value < 0 ? "-" : "") + format_count(std::llround(size));
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

// The two classes that name MathJax keep a notebook from setting "$a$" as a formula.
std::string page(std::string_view title, std::string_view subtitle, std::string_view html) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>body{{margin:0;background:#f5f7fa}}</style>
</head>
<body>
<div class="headrace tex2jax_ignore mathjax_ignore">
<style>{1}</style>
<h1>{0}</h1>
{2}
{3}<footer>Headrace {4}</footer>
</div>
</body>
</html>
)",
                     escape(title), kStyle, paragraph(subtitle), html, HEADRACE_VERSION);
}

std::string section(std::string_view title, std::string_view note, std::string_view html,
                    bool small) {
  if (html.empty()) return "";
  return fmt::format("<h2>{}</h2>{}\n<div class=\"grid{}\">\n{}</div>\n", escape(title),
                     paragraph(note), small ? " small" : "", html);
}

std::string card(std::string_view title, std::string_view note, std::string_view html) {
  return fmt::format("<div class=\"card\"><h3>{}</h3>{}\n{}</div>\n", escape(title, 80),
                     paragraph(note), html);
}

std::string tiles(const Facts& facts) {
  std::string out = "<div class=\"tiles\">";
  for (const auto& [name, value] : facts) {
    out += fmt::format("<div class=\"tile\"><span>{}</span><b>{}</b></div>", escape(name),
                       escape(value));
  }
  return out + "</div>\n";
}

std::string folded(std::string_view title, const Facts& facts) {
  std::string out = fmt::format("<details><summary>{}</summary><dl>\n", escape(title));
  for (const auto& [name, value] : facts) {
    out += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escape(name), escape(value));
  }
  return out + "</dl></details>\n";
}

std::string bars(std::span<const std::pair<std::string, double>> values, bool are_shares) {
  const auto shown = values.first(std::min(values.size(), kMostBars));
  double longest = 0;
  for (const auto& [name, value] : shown) longest = std::max(longest, value);
  // Small numbers share their decimals, so that they line up.
  const bool is_small = longest >= 1e-5 && longest < 1000;
  const int decimals = is_small ? 3 - static_cast<int>(std::floor(std::log10(longest))) : 0;
  std::string out = "<div class=\"bars\">\n";
  for (const auto& [name, value] : shown) {
    out += fmt::format(
        "<bdi title=\"{0}\">{0}</bdi><div><i style=\"width:{1}\"></i></div><span>{2}</span>\n",
        escape(name), percent(value > 0 && std::isfinite(longest) ? value / longest : 0),
        are_shares ? percent(value)
        : is_small ? fmt::format("{:.{}f}", value, decimals)
                   : number(value));
  }
  const size_t rest = values.size() - shown.size();
  return out + "</div>" + (rest > 0 ? paragraph("And " + format_count(rest) + " more.") : "");
}

std::string matrix(std::span<const std::string> names, std::span<const size_t> counts) {
  const auto heading = [](const std::string& name) {
    return fmt::format("<th title=\"{0}\">{0}</th>", escape(name));
  };
  std::string out = "<table><tr><th></th>";
  for (const std::string& name : names) out += heading(name);
  for (size_t row = 0; row < names.size(); ++row) {
    out += "</tr>\n<tr>" + heading(names[row]);
    const auto cells = counts.subspan(row * names.size(), names.size());
    const double total = std::max(1.0, std::accumulate(cells.begin(), cells.end(), 0.0));
    for (const size_t count : cells) {
      const double share = static_cast<double>(count) / total;
      out +=
          fmt::format("<td style=\"background:rgba(47,111,208,{:.2f}){}\">{}</td>",
                      0.04 + 0.96 * share, share > 0.65 ? ";color:#fff" : "", format_count(count));
    }
  }
  return out + "</tr></table>";
}

}  // namespace headrace::html
