// For a build without LIBXSMM.
#include "neural/product.h"

namespace headrace {

Product::Code generate_product(const ProductShape& /*shape*/) { return nullptr; }

}  // namespace headrace
