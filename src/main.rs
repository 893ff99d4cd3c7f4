//! The `faultdeck` command.

/// It asks for huge pages, without which the observer spends a third of its time on page tables.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    faultdeck::run_command_line()
}
