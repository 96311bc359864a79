mod addresses;
mod create_pool;
mod delivery;
mod diagnosis;
mod moves;
mod verbatim;
