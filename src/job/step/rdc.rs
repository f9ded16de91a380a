//! The steps of an `-fgpu-rdc` link.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt as _;

use crate::gpu::TargetId;
use crate::job::{Arg, args};
use crate::text::concat_os;

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct RdcLink {
    #[arg(short, long)]
    pub output: Arg,
    /// A symbol that the link needs
    #[arg(long)]
    pub root: Vec<OsString>,
    /// file=PATH, whole=PATH (under --whole-archive) or code=PATH (one GPU's bitcode)
    #[arg(value_name = "INPUT", value_parser = OsStringValueParser::new().try_map(LinkOperand::parse))]
    pub operands: Vec<LinkOperand>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkOperand {
    File(Arg),
    /// An archive under `--whole-archive`.
    Whole(Arg),
    /// One GPU's bitcode.
    Code(Arg),
}

impl LinkOperand {
    fn parse(arg: OsString) -> Result<Self> {
        match arg.split_once("=") {
            Some((kind, path)) if kind == "file" => Ok(Self::File(path.into())),
            Some((kind, path)) if kind == "whole" => Ok(Self::Whole(path.into())),
            Some((kind, path)) if kind == "code" => Ok(Self::Code(path.into())),
            _ => bail!("it does not start with file=, whole= or code="),
        }
    }
}

impl RdcLink {
    pub(super) fn args(&self) -> Vec<Arg> {
        let operands = self.operands.iter().cloned().map(|operand| match operand {
            LinkOperand::File(file) => file.with_prefix("file="),
            LinkOperand::Whole(file) => file.with_prefix("whole="),
            LinkOperand::Code(file) => file.with_prefix("code="),
        });
        self.root.iter().map(|root| concat_os!("--root=", root).into()).chain(operands).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Gather {
    #[arg(long, value_parser = TargetId::parse)]
    pub gpu: TargetId,
    #[command(flatten)]
    pub link: RdcLink,
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct Object {
    #[arg(long, value_name = "TRIPLE")]
    pub host: String,
    #[arg(long)]
    pub fat_binary: Arg,
    #[arg(long, value_parser = TargetId::parse)]
    pub gpu: Vec<TargetId>,
    /// A unit id to name the fat binary for, though no object asks for it
    #[arg(long)]
    pub unit: Vec<String>,
    #[command(flatten)]
    pub link: RdcLink,
}

impl Object {
    pub(super) fn args(&self) -> Vec<Arg> {
        let mut args = args![format!("--host={}", self.host)];
        args.push(self.fat_binary.clone().with_prefix("--fat-binary="));
        args.extend(self.gpu.iter().map(|gpu| format!("--gpu={gpu}").into()));
        args.extend(self.unit.iter().map(|id| format!("--unit={id}").into()));
        [args, self.link.args()].concat()
    }
}
