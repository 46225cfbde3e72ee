.PHONY: install package bubblewrap demo test test-full desktop dialogs faults soak fuzz lint schemas

install: bubblewrap
	cargo install --locked --path .

package:
	scripts/package

bubblewrap:
	@scripts/install-bubblewrap

demo: bubblewrap
	cargo build --locked
	@scripts/demo "$${CARGO_TARGET_DIR:-target}/debug/boxgate"

test: bubblewrap
	cargo test --locked
	@scripts/test-filtered --if-possible

test-full: bubblewrap
	scripts/test-full
	scripts/test-containers

desktop:
	scripts/test-desktop "$$(scripts/package | tail -n 1)"

dialogs: bubblewrap
	BOXGATE_TEST_LONG=1 scripts/test-full --nocapture compared_with_bare

faults: bubblewrap
	BOXGATE_TEST_ROUNDS=$${BOXGATE_TEST_ROUNDS:-1000} scripts/test-endurance --ignored --nocapture faults::no_fault

soak: bubblewrap
	BOXGATE_TEST_TURNS=$${BOXGATE_TEST_TURNS:-10000} scripts/test-endurance --include-ignored --nocapture soak

fuzz:
	scripts/fuzz

lint:
	scripts/lint

schemas:
	UPDATE_SCHEMAS=1 cargo test --lib -- the_schemas_are_those_of_the_types the_man_page
