// The whole C++ API.
#pragma once

#include "headrace/dataset.h"
#include "headrace/embedding_table.h"
#include "headrace/ensemble.h"
#include "headrace/error.h"
#include "headrace/gradient_boosted_trees.h"
#include "headrace/learner.h"
#include "headrace/loader.h"
#include "headrace/model.h"
#include "headrace/random_forest.h"
#include "headrace/resources.h"
#include "headrace/wide_and_deep.h"
#include "headrace/workflow.h"
