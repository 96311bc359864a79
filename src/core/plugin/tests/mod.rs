mod addresses;
mod create_pool;
mod delivery;
mod moves;
mod verbatim;
