#pragma once

#include <gmock/gmock.h>

#include "octile/compiler/support/error.h"

// `statement` throws an InputError whose message contains `text`.
#define EXPECT_REJECTS(statement, text) \
  EXPECT_THAT([&] { statement; },       \
              ::testing::ThrowsMessage<::octile::InputError>(::testing::HasSubstr(text)))
