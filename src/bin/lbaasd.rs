fn main() -> std::process::ExitCode {
    lbaasd::main()
}
