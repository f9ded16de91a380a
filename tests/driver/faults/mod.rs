//! Faults and bad input, mostly with a stand-in compiler that hangs, crashes or floods.

mod arguments;
mod binary_input;
mod children;
mod failure_order;
mod files;
mod interrupts;
mod memory;
mod messages;
mod other_users;
mod parallel;
mod running;
mod stage;
